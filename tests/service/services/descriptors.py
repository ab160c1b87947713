"""An old-style BentoML service with one API for each descriptor."""

import threading

import bentoml
import numpy as np
import pydantic
from bentoml._internal.io_descriptors import IODescriptor
from bentoml.exceptions import NotFound
from bentoml.io import JSON, File, Image, Multipart, NumpyNdarray, PandasDataFrame, PandasSeries, Text
from starlette.responses import Response

svc = bentoml.Service("Descriptors")
both = threading.Barrier(2, timeout=20)


class Flower(pydantic.BaseModel):
    petals: int


class Words(IODescriptor):
    _mime_type = "text/x-words"

    def input_type(self):
        return list

    async def from_http_request(self, request):
        return (await request.body()).decode().split(request.headers.get("x-split", " "))

    async def to_http_response(self, obj, ctx=None):
        return Response("+".join(obj), media_type=self._mime_type)

    def openapi_schema(self):
        return {"type": "string"}


# BentoML also insists on methods for gRPC and for building, which serving never calls.
Words.__abstractmethods__ = frozenset()


@svc.on_startup
def start(ctx):
    ctx.state["greeting"] = "hello"


@svc.api(input=JSON(), output=JSON())
def echo(value):
    return value


@svc.api(input=JSON(pydantic_model=Flower), output=JSON(), route="/v2/flower")
async def flower(flower: Flower):
    return {"flower": flower, "array": np.arange(flower.petals)}


@svc.api(input=Text(), output=Text())
def greet(name: str, ctx: bentoml.Context) -> str:
    ctx.response.status_code = 202
    ctx.response.headers["x-from"] = ctx.request.headers.get("x-from", "")
    ctx.response.set_cookie("seen", "yes")
    return f"{ctx.state['greeting']} {name}"


@svc.api(input=Text(), output=Text())
async def spell(word):
    for letter in word:
        yield letter


@svc.api(input=Text(), output=Text())
def meet(text):
    both.wait()
    return text


@svc.api(input=Text(), output=Text())
def fail(kind):
    raise (NotFound if kind == "missing" else ValueError)("secret detail")


@svc.api(
    input=NumpyNdarray(dtype="uint8", shape=(-1, 2), enforce_shape=True), output=NumpyNdarray(dtype="int64")
)
def sums(matrix: np.ndarray):
    return matrix.sum(axis=1)


@svc.api(input=PandasDataFrame(), output=PandasDataFrame())
def table(frame):
    return frame


@svc.api(input=PandasSeries(dtype="float64"), output=PandasSeries())
def halve(series):
    return series / 2


@svc.api(input=Image(), output=Image(mime_type="image/png"))
def invert(image):
    return 255 - np.asarray(image)


@svc.api(input=File(mime_type="application/pdf"), output=File())
def head(file):
    return file.read(4)


@svc.api(input=Multipart(text=Text(), data=JSON(), file=File()), output=Multipart(a=Text(), b=JSON()))
def parts(text, data, file, ctx):
    return {"a": text + file.name, "b": {"data": data, "method": ctx.request.method}}


@svc.api(input=Words(), output=Words())
def words(words):
    return words[::-1]
