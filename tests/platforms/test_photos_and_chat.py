"""Photos and chat, at SageMaker's route and at Vertex AI's."""

import base64
import io
import json

import numpy as np
from PIL import Image

from harness import graphs
from llm.engines import StandIn, add_gguf, user

VARIABLES = {"AIP_HEALTH_ROUTE": "/health", "AIP_PREDICT_ROUTE": "/predict"}
ROUTES = ["/invocations", "/predict"]


def test_a_photo_is_answered(start, repository, tmp_path):
    repository.add("pixels", graphs.identity(np.uint8, ("n", "height", "width", 3)))
    (tmp_path / "settings.toml").write_text("[models.pixels.image]")
    server = start(
        "serve", repository, "--config", tmp_path / "settings.toml", "--allow-sagemaker", env=VARIABLES
    )
    pixels, file = np.arange(18, dtype=np.uint8).reshape(2, 3, 3), io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    for route in ROUTES:
        for kind in ("image/png", "application/x-image", "application/octet-stream"):
            answer = server.post(route, data=file.getvalue(), headers={"Content-Type": kind})
            assert answer.json()["outputs"][0]["data"] == pixels.ravel().tolist()
        instances = [{"b64": base64.b64encode(file.getvalue()).decode()}]
        assert server.post(route, json={"instances": instances}).json() == {"predictions": [pixels.tolist()]}


def test_chat_is_answered_by_the_default_model_whatever_the_body_names(start, repository, tmp_path_factory):
    engine = StandIn(tmp_path_factory.mktemp("engine"))
    add_gguf(repository, "mine", "one two")
    add_gguf(repository, "other", "three")
    server = start(
        "serve", repository, "--allow-sagemaker", "--default-model=mine", env=engine.env | VARIABLES
    )
    server.wait_for("/ping")
    for route in ROUTES:
        body = {"model": "other", "messages": user("hi")}
        assert server.post(route, json=body).json()["choices"][0]["message"]["content"] == " one two"
        assert server.post(route, json={"prompt": "hi"}).json()["choices"][0]["text"] == " one two"
        streamed = server.post(route, json={**body, "stream": True})
        *events, last = (event.removeprefix("data: ") for event in streamed.text.strip().split("\n\n"))
        deltas = [choice["delta"] for event in events for choice in json.loads(event)["choices"]]
        assert ("".join(delta.get("content") or "" for delta in deltas), last) == (" one two", "[DONE]")
