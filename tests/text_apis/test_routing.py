"""Which model a request reaches, who may call it, and who else has these paths."""

import shutil

import numpy as np
import sentence_transformers
from security import keys
from security.keys import bearer

SERVICE = """
import infermux

@infermux.service
class Own:
    @infermux.api
    def embed(self, inputs: str) -> str:
        return "the service's"
"""


def test_a_folder_without_normalisation_is_normalised_only_by_tei(start, small):
    server = start("serve", small / "first")
    expected = sentence_transformers.SentenceTransformer(str(small / "first"), device="cpu").encode("a b")
    (answer,) = server.post("/v1/embeddings", json={"input": "a b"}).json()["data"]
    np.testing.assert_allclose(answer["embedding"], expected, atol=1e-4)
    (unit,) = server.post("/embed", data='\ufeff{"inputs": "a b"}'.encode()).json()
    np.testing.assert_allclose(unit, expected / np.linalg.norm(expected), atol=1e-4)


def test_a_version_or_a_label_follows_the_name(start, small, tmp_path):
    shutil.copytree(small / "first", tmp_path / "models/m/1")
    shutil.copytree(small / "moods", tmp_path / "models/m/2")
    (tmp_path / "settings.toml").write_text("[models.m]\nlabels = { stable = 1, canary = 2 }")
    server = start("serve", tmp_path / "models", "--config", tmp_path / "settings.toml")
    names = {"m": 200, "m@1": 200, "m@canary": 424, "m@3": 404}
    assert {
        name: server.post("/embed", json={"model": name, "inputs": "a"}).status_code for name in names
    } == names


def test_what_is_loaded_on_demand_does_not_choose_the_model(start, small, tmp_path):
    for name in "first", "second":
        shutil.copytree(small / name, tmp_path / "models" / name / "1")
    server = start("serve", tmp_path / "models", "--memory-budget=1GiB")
    assert server.post("/embed?model=first", json={"inputs": "a"}).ok
    assert "first, second" in server.post("/embed", json={"inputs": "a"}).json()["error"]


def test_keys(start, small, tmp_path):
    scopes = {"read": {"scopes": ["read"]}, "one": {"scopes": ["infer"], "models": ["second"]}}
    server = start(
        "serve", small / "first", small / "second", "--api-keys", keys.write(tmp_path / "keys", **scopes)
    )
    body = {"input": "a", "inputs": "a", "query": "a", "documents": ["a"]}
    assert server.get("/health").status_code == 200
    assert [server.get(path).status_code for path in ("/info", "/v1/models")] == [401, 401]
    assert server.get("/info?model=first", headers=bearer("read")).ok
    assert server.post("/v1/embeddings", json=body).json()["error"]["code"] == "invalid_api_key"
    for path, key in ("/v2/rerank", "message"), ("/embed", "error_type"), ("/tokenize", "error_type"):
        refusal = server.post(path, json=body, headers=bearer("read"))
        assert (refusal.status_code, key in refusal.json()) == (403, True)

    limited = bearer("one")
    assert [each["id"] for each in server.get("/v1/models", headers=limited).json()["data"]] == ["second"]
    assert server.post("/v1/embeddings", json=body, headers=limited).json()["model"] == "second"
    assert server.post("/v1/embeddings", json={**body, "model": "first"}, headers=limited).status_code == 403


def test_a_services_own_route_comes_first(start, small, tmp_path):
    (tmp_path / "own.py").write_text(SERVICE)
    server = start("serve", "own:Own", small / "first", cwd=tmp_path)
    assert "the service's" in server.post("/embed", json={"inputs": "a"}).text
    assert server.post("/v1/embeddings", json={"input": "a"}).json()["model"] == "first"


def test_tensorflow_model_server_keeps_its_answer_for_the_list(start, small, tmp_path):
    shutil.copytree(small / "first", tmp_path / "m/1")
    server = start("tensorflow_model_server", "--model_name=m", f"--model_base_path={tmp_path / 'm'}")
    assert server.get("/v1/models").status_code == 400
    assert list(server.get("/v1/models/m").json()) == ["model_version_status"]
    assert [each["id"] for each in server.get("/openai/v1/models").json()["data"]] == ["m"]
