import numpy as np
import pydantic
import pytest
import yaml

from infermux import RESERVED_API_NAMES, Context, InferenceAPI, Service
from infermux.exceptions import InfermuxException, InvalidArgument
from infermux.io import JSON, IODescriptor, Multipart, NumpyNdarray, Text

FORM = Multipart(a=Text(), b=JSON())


def predict(value):
    """Predicts."""
    return value


def api(callback=predict, given=None, name=None, **options):
    return InferenceAPI(callback, given or JSON(), JSON(), name, **options)


def test_name_doc_and_route_default_to_the_callbacks():
    made = InferenceAPI[dict](predict, JSON(), Text(), None)
    assert (made.name, made.doc, made.route, made.func) == ("predict", "Predicts.", "predict", predict)
    assert (made.multi_input, made.needs_ctx, made.ctx_param) == (False, False, None)
    made = api(name="other", doc="Else.", route="/v1/a b")
    assert (made.name, made.doc, made.route) == ("other", "Else.", "/v1/a b")


def test_no_callback_is_a_no_op_whose_name_is_still_checked():
    made = api(None)
    assert (made.name, made.doc, made.func(1, b=2)) == ("", "", None)
    with pytest.raises(InvalidArgument, match="Reserved API name"):
        api(None, name="docs")


@pytest.mark.parametrize("name", [*RESERVED_API_NAMES, "1st", "a-b", ""])
def test_bad_names(name):
    with pytest.raises(InvalidArgument, match=f"API name: '{name}'"):
        api(name=name)


@pytest.mark.parametrize("route", ["a?b", "a#b", "//a", ":a", "a\nb", "metrics", "/readyz"])
def test_bad_routes(route):
    with pytest.raises(InvalidArgument, match=r"illegal url characters|Reserved API route"):
        InferenceAPI.validate_route(route)
    with pytest.raises(InvalidArgument):
        api(route=route)


def annotated(kind):
    def callback(value: kind): ...

    return callback


class Flower(pydantic.BaseModel):
    petals: int


@pytest.mark.parametrize(
    ("given", "fitting", "unfit"),
    [
        (Text(), [str, object, "postponed", str | None], [bytes, dict]),
        (JSON(), [dict, list, str, dict[str, int], Flower], [np.ndarray, bytes]),
        (JSON(pydantic_model=Flower), [Flower, pydantic.BaseModel], [float]),
        (NumpyNdarray(), [np.ndarray], [list]),
    ],
    ids=str,
)
def test_annotations_are_checked_against_the_descriptor(given, fitting, unfit):
    for kind in fitting:
        assert api(annotated(kind), given).name == "callback"
    for kind in unfit:
        with pytest.raises(TypeError, match="Expected type of argument 'value'"):
            api(annotated(kind), given)


def test_the_context_is_found_by_position_name_or_annotation():
    def typed(a, b, other: Context): ...

    single = api(lambda value, anything: 0, name="single")
    assert (single.needs_ctx, single.ctx_param) == (True, None)
    for callback, name in (
        (lambda a, b, ctx: 0, "ctx"),
        (lambda context, b, a: 0, "context"),
        (typed, "other"),
    ):
        made = api(callback, FORM, "form")
        assert (made.multi_input, made.needs_ctx, made.ctx_param) == (True, True, name)


def wrong_context(value, ctx: int): ...
def wrong_part(a: int, b): ...


@pytest.mark.parametrize(
    ("callback", "given", "error", "words"),
    [
        (lambda: 0, None, ValueError, "to take parameters"),
        (lambda a, b, c: 0, None, ValueError, "one or two arguments"),
        (wrong_context, None, TypeError, "argument 'ctx' to be"),
        (lambda a, b, ctx, context: 0, FORM, ValueError, "two context parameters: 'ctx' and 'context'"),
        (lambda a, b, c: 0, FORM, ValueError, "extra parameter with name 'c'"),
        (lambda a: 0, FORM, ValueError, r"\(a, b, \[context\]\), got \(a\)"),
        (wrong_part, FORM, TypeError, "argument 'a'"),
    ],
)
def test_bad_signatures(callback, given, error, words):
    with pytest.raises(error, match=words):
        api(callback, given, "named")


def test_text_and_yaml():
    assert str(api()) == "InferenceAPI(JSON -> JSON)"
    assert str(api(None, FORM)) == "InferenceAPI(Multipart(a=Text,b=JSON) -> JSON)"
    expected = {"route": "predict", "doc": "Predicts.", "input": "JSON", "output": "JSON"}
    assert yaml.safe_load(yaml.dump(api())) == yaml.safe_load(yaml.safe_dump(api())) == expected


def test_a_users_descriptor_can_have_several_inputs():
    class Pair(IODescriptor[dict]):
        def input_type(self):
            return {"left": int, "right": int}

        async def from_http_request(self, request): ...
        async def to_http_response(self, obj, ctx=None): ...

    assert api(lambda left, right: 0, Pair(), "pair").multi_input


def test_a_service_registers_each_name_once():
    service = Service("Mine")
    assert service.api(JSON(), Text())(predict) is predict
    assert (service.name, list(service.apis)) == ("mine", ["predict"])
    with pytest.raises(InfermuxException, match="API predict is already defined in Service mine"):
        service.api(JSON(), Text())(predict)
