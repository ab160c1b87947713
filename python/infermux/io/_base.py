"""What every descriptor has in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .._body import Body
from .._http import Response

if TYPE_CHECKING:
    from .._context import Context

IOType = TypeVar("IOType")
Descriptor = TypeVar("Descriptor", bound="IODescriptor[Any]")


class IODescriptor(ABC, Generic[IOType]):
    """Subclass it with `input_type`, `from_http_request` and `to_http_response`."""

    descriptor_id: str | None = None
    sample: Any = None
    _mime_type = "application/json"

    def __init_subclass__(cls, *, descriptor_id: str | None = None, proto_fields: object = None) -> None:
        super().__init_subclass__()
        cls.descriptor_id = descriptor_id

    @abstractmethod
    def input_type(self) -> Any:
        """The type that the callback gets, or a dictionary of types to pass keyword arguments."""

    @abstractmethod
    async def from_http_request(self, request: Any) -> IOType:
        """Reads a request, which has Starlette's interface. Raise `BadInput` to answer 400."""

    @abstractmethod
    async def to_http_response(self, obj: IOType, ctx: Context | None = None) -> Any:
        """Returns a Starlette response, or bytes or text to be sent as `mime_type`."""

    @property
    def mime_type(self) -> str:
        return self._mime_type

    def openapi_schema(self) -> Any:
        """The JSON Schema that `/docs.json` shows."""
        return {}

    def to_spec(self) -> dict[str, Any] | None:
        """What the classes of `bentoml.client` make a descriptor of their own from, if they can."""
        return None

    @classmethod
    def from_sample(cls: type[Descriptor], sample: Any, **options: Any) -> Descriptor:
        """Takes the options that are not given, such as dtype and shape, from an example."""
        descriptor = cls(**options)
        descriptor.sample = descriptor._from_sample(sample)
        return descriptor

    def _from_sample(self, sample: Any) -> Any:
        return sample

    def __repr__(self) -> str:
        return type(self).__name__


class BuiltIn(IODescriptor[IOType]):
    """A descriptor that never waits, so that a worker can use it with no event loop."""

    @abstractmethod
    def decode(self, body: Body) -> IOType: ...

    @abstractmethod
    def encode(self, obj: Any) -> bytes | Response:
        """Bare bytes are a 200 of `mime_type`."""

    def response(self, obj: Any) -> Response:
        encoded = self.encode(obj)
        return encoded if isinstance(encoded, Response) else Response(encoded, media_type=self.mime_type)

    async def from_http_request(self, request: Any) -> IOType:
        return self.decode(Body(await request.body(), request.headers.get("content-type", "")))

    async def to_http_response(self, obj: IOType, ctx: Context | None = None) -> Any:
        return self.response(obj)


def is_plain(descriptor: object) -> bool:
    """Whether `decode` and `encode` are all there is to a descriptor."""
    return isinstance(descriptor, BuiltIn) and all(
        getattr(type(descriptor), method) is getattr(BuiltIn, method)
        for method in ("from_http_request", "to_http_response")
    )


def shape_fits(expected: tuple[int, ...], actual: tuple[int, ...]) -> bool:
    return len(expected) == len(actual) and all(want in (-1, have) for want, have in zip(expected, actual))
