"""The OpenAPI document is valid, its examples work, and nothing that it allows makes the server fail."""

import json
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote, urljoin

import pytest
from openapi_schema_validator import OAS31Validator
from openapi_spec_validator import OpenAPIV31SpecValidator
from tfserving.exports import export_all

from console.zoo import HOSTILE
from harness import ROOT, cached

#: 501 is a route that a model does not have, and 503 a feature that is off.
SETTINGS = """
[checks.not_a_server_error]
expected-statuses = ["2xx", "3xx", "4xx", "501", "503"]
"""


def send_examples(server, place="/openapi.json"):
    """Sends each example, holds it and its answer to their schemas, and gives what was sent."""
    document, sent = server.get(place).json(), set()
    root = urljoin(server.url + place, document["servers"][0]["url"]).rstrip("/")

    def check(value, media):
        OAS31Validator({**media["schema"], "components": document["components"]}).validate(value)

    for path, item in document["paths"].items():
        for method, operation in item.items():
            needed = [each for each in operation.get("parameters", ()) if each.get("required")]
            if not all("example" in each for each in needed):
                continue
            values = {each["name"]: each["example"] for each in needed}
            url = root + path.format_map({name: quote(str(value), safe="") for name, value in values.items()})
            calls = {"": {"params": values}} if method == "get" else {}
            for kind, media in operation.get("requestBody", {}).get("content", {}).items():
                for name, example in media.get("examples", {}).items():
                    link = example.get("externalValue")
                    value = server.get(urljoin(place, link)).json() if link else example["value"]
                    check(value, media)
                    body = json.dumps(value) if kind == "application/json" else value
                    calls[name] = {"data": body, "headers": {"Content-Type": kind}}
            for name, call in calls.items():
                answer = server.session.request(method, url, **call)
                assert answer.status_code == 200, (path, name, answer.text)
                if media := operation["responses"]["200"].get("content", {}).get("application/json"):
                    check(answer.json(), media)
                sent.add((path, name))
    return sent


def test_the_document_is_valid_openapi_3_1(server):
    document = server.get("/openapi.json").json()
    OpenAPIV31SpecValidator(document).validate()
    assert "nullable" not in json.dumps(document)
    assert {"type": "null"} in document["components"]["schemas"]["Shop.Order"]["properties"]["note"]["anyOf"]


@pytest.mark.parametrize("place", ["/openapi.json", "/_infermux/openapi.json"])
def test_every_model_has_examples_and_each_gets_200(server, place):
    sent = send_examples(server, place)
    paths = {path for path, _ in sent}
    for model in server.get("/_infermux/models").json():
        name = quote(model["name"], safe="")
        action = "generate_stream" if name == "counter" else "infer"
        assert (f"/v2/models/{name}/{action}" in paths) == (name != "broken")
        assert (f"/v1/models/{name}:predict" in paths) == (name not in ("broken", "counter", "summing"))
    assert paths >= {"/buy", "/count", "/elements", "/page", "/words", "/wrap/submit", "/rows", "/shout"}
    assert sent >= {("/v2/models/Shop/infer", api) for api in ("buy", "count", "elements", "page", "wrap")}
    assert paths >= {"/readyz", "/_infermux/details", "/v1/models/{model}/versions/{version}/metadata"}


def test_a_models_schema_is_its_real_one(server):
    document = server.get("/openapi.json", params={"model": "digits"}).json()
    assert [tag["x-displayName"] for tag in document["tags"] if "x-displayName" in tag] == ["digits"]
    media = document["paths"]["/v2/models/digits/infer"]["post"]["requestBody"]["content"]["application/json"]
    validator = OAS31Validator({**media["schema"], "components": document["components"]})
    request = json.loads((ROOT / "examples/digits/request.json").read_text())
    validator.validate(request)
    for wrong in ({"shape": [8, 8]}, {"shape": [1, 8, 9]}, {"datatype": "FP64"}, {"name": HOSTILE}):
        assert not validator.is_valid({"inputs": [{**request["inputs"][0], **wrong}]})


def test_tensorflow_signatures_have_working_examples(start):
    exports = cached("tensorflow", export_all)
    server = start("serve", *(exports / name for name in ("keras", "image", "pets", "types", "shapes")))
    sent = send_examples(server)
    assert sent >= {
        (f"/v1/models/{name}:predict", "serving_default") for name in ("keras", "image", "shapes")
    }
    assert sent >= {("/v2/models/shapes/infer", name) for name in ("pinned", "constant", "offset")}


def fuzz(server, folder, *options):
    (folder / "schemathesis.toml").write_text(SETTINGS)
    fixed = ["--checks=not_a_server_error", "--seed=1", "--generation-database=none", "--max-redirects=0"]
    command = [Path(sys.executable).with_name("schemathesis"), "run", server.url + "/openapi.json"]
    command += [f"--url={server.url}", "--suppress-health-check=all", "--no-shrink", *fixed, *options]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-12_000:] + done.stderr
    assert server.get("/v2/health/live").status_code == 200


def test_schemathesis_finds_no_500(server, tmp_path):
    skipped = "--exclude-path-regex=colour|digits|labels|memory|versions"
    fuzz(server, tmp_path, "--phases=fuzzing", "--max-examples=3", skipped)


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_schemathesis_finds_no_500_in_a_long_run(start, zoo_targets, tmp_path):
    control = ["--model-control-mode=explicit", "--load-model=*"]
    server = start("serve", *zoo_targets, *control, cwd=Path(__file__).parent)
    fuzz(server, tmp_path, "--phases=examples")
    # It takes minutes to vary the thousands of values in a picture.
    fuzz(
        server,
        tmp_path,
        "--phases=coverage,fuzzing",
        "--max-examples=30",
        "--exclude-path-regex=colour|digits",
    )
