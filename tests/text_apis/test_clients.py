"""The official clients get the libraries' own answers."""

import cohere
import numpy as np
import openai
import pytest
import torch
import transformers
from huggingface_hub import InferenceClient

from observing.samples import request_counts

NAME, RERANKER = "all-MiniLM-L6-v2", "ms-marco-MiniLM-L6-v2"
QUERY = "How do I bake bread?"
TEXTS = ["The train leaves at noon.", "Knead the dough, and bake the bread in a hot oven.", "模型 😀 שלום"]


def close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=1e-4, rtol=0)


def openai_client(server, base="/v1"):
    return openai.OpenAI(base_url=server.url + base, api_key="none", max_retries=0)


@pytest.fixture(scope="module")
def scores(reranker):
    return reranker.predict([(QUERY, text) for text in TEXTS], activation_fn=torch.nn.Sigmoid())


@pytest.mark.parametrize("base", ["/v1", "/openai/v1"])
@pytest.mark.parametrize("encoding", [openai.omit, "float"])
def test_openai_embeddings(server, embedder, base, encoding):
    create = openai_client(server, base).embeddings.create
    answer = create(model=f"sentence-transformers/{NAME}", input=TEXTS, encoding_format=encoding)
    close([each.embedding for each in answer.data], embedder.encode(TEXTS))
    assert ([each.index for each in answer.data], answer.model) == ([0, 1, 2], NAME)
    tokens = sum(map(len, embedder.tokenizer(TEXTS)["input_ids"]))
    assert (answer.usage.prompt_tokens, answer.usage.total_tokens) == (tokens, tokens)


def test_fewer_dimensions_are_normalised_again(server, embedder):
    (answer,) = openai_client(server).embeddings.create(model=NAME, input=QUERY, dimensions=64).data
    close(answer.embedding, embedder.encode(QUERY, truncate_dim=64, normalize_embeddings=True))


@pytest.mark.parametrize("base", ["/v1", "/openai/v1"])
def test_openai_models(server, base):
    models = openai_client(server, base).models
    listed = {each.id: each for each in models.list()}
    assert set(listed) == {NAME, RERANKER, "moods"}
    found = models.retrieve(NAME)
    assert (found.id, found.object, found.created) == (NAME, "model", listed[NAME].created)
    with pytest.raises(openai.NotFoundError):
        models.retrieve("absent")


@pytest.mark.parametrize(
    ("model", "texts", "error", "words"),
    [
        ("text-embedding-3-small", "a", openai.NotFoundError, "text-embedding-3-small"),
        (NAME, [[9906, 1917]], openai.BadRequestError, "check_embedding_ctx_length=False"),
        (NAME, [9906, 1917], openai.BadRequestError, "accept_token_ids"),
        (NAME, [], openai.BadRequestError, "`input` cannot be empty"),
        (NAME, ["a"] * 2049, openai.BadRequestError, "more than 2048"),
        (RERANKER, "a", openai.BadRequestError, "cannot embed; hint: it can rerank"),
    ],
    ids=["unknown", "lists-of-ids", "ids", "empty", "too-many", "wrong-kind"],
)
def test_openai_errors(server, model, texts, error, words):
    with pytest.raises(error) as caught:
        openai_client(server).embeddings.create(model=model, input=texts)
    assert words in caught.value.body["message"]
    assert caught.value.type == "invalid_request_error"


@pytest.mark.parametrize("kind", [cohere.Client, cohere.ClientV2])
def test_cohere_rerank(server, scores, kind):
    client = kind(api_key="none", base_url=server.url)
    results = client.rerank(model=RERANKER, query=QUERY, documents=TEXTS, top_n=2).results
    assert [each.index for each in results] == np.argsort(-scores)[:2].tolist()
    close([each.relevance_score for each in results], np.sort(scores)[:0:-1])
    with pytest.raises(cohere.NotFoundError) as caught:
        client.rerank(model="rerank-v3.5", query=QUERY, documents=TEXTS)
    assert "rerank-v3.5" in caught.value.body["message"]


def test_cohere_ranks_objects_by_their_fields(server, reranker):
    client = cohere.Client(api_key="none", base_url=server.url)
    documents = [{"title": "Baking", "text": TEXTS[1], "year": "2020"}]
    options = {"rank_fields": ["title", "text"], "return_documents": True}
    (result,) = client.rerank(query=QUERY, documents=documents, **options).results
    assert result.document.text == f"Baking\n{TEXTS[1]}"
    close(
        result.relevance_score,
        reranker.predict((QUERY, result.document.text), activation_fn=torch.nn.Sigmoid()),
    )


@pytest.mark.parametrize("path", ["", "/embed"])
def test_huggingface_feature_extraction(server, embedder, path):
    close(
        InferenceClient(server.url + path, token="none").feature_extraction(QUERY), embedder.encode([QUERY])
    )


def test_huggingface_similarity_health_and_info(server, embedder):
    client = InferenceClient(server.url, provider="hf-inference", token="none")
    close(client.sentence_similarity(QUERY, TEXTS), embedder.encode(TEXTS) @ embedder.encode(QUERY))
    assert client.health_check()
    info = server.get("/info", params={"model": NAME}).json()
    assert (info["model_id"], info["max_input_length"]) == (f"sentence-transformers/{NAME}", 256)
    assert info["model_type"] == {"embedding": {"pooling": "mean"}}
    assert server.get("/info?model=moods").json()["model_type"]["classifier"]["id2label"]["2"] == "glad"


def test_classification(server, small):
    pipeline = transformers.pipeline("text-classification", str(small / "moods"), top_k=None, device="cpu")

    def same(ours, theirs):
        assert [each["label"] for each in ours] == [each["label"] for each in theirs]
        close([each["score"] for each in ours], [each["score"] for each in theirs])

    single, pair = pipeline([QUERY, {"text": QUERY, "text_pair": TEXTS[0]}])
    same(InferenceClient(server.url, token="none").text_classification(QUERY, top_k=2), single[:2])
    same(server.post("/predict", json={"inputs": QUERY}).json(), single)
    same(server.post("/predict", json={"inputs": [QUERY, TEXTS[0]]}).json(), pair)
    first, second = server.post("/predict", json={"inputs": [[QUERY], [QUERY, TEXTS[0]]]}).json()
    same(first + second, single + pair)


def test_tei_rerank(server, reranker, scores):
    ranks = server.post("/rerank", json={"query": QUERY, "texts": TEXTS, "return_text": True}).json()
    assert [each["text"] for each in ranks] == [TEXTS[index] for index in np.argsort(-scores)]
    close([each["score"] for each in ranks], [scores[each["index"]] for each in ranks])
    (raw,) = server.post("/rerank", json={"query": QUERY, "texts": TEXTS[:1], "raw_scores": True}).json()
    assert set(raw) == {"index", "score"}
    close(raw["score"], reranker.predict((QUERY, TEXTS[0])))
    jina = server.post("/rerank", json={"query": QUERY, "documents": TEXTS, "top_n": 0}).json()
    assert [each["document"]["text"] for each in jina["results"]] == [each["text"] for each in ranks]


def test_tei_tokenize(server, embedder):
    texts = ["Unbelievable café", "b"]
    first, second = server.post("/tokenize", json={"model": NAME, "inputs": texts}).json()
    assert [[each["id"] for each in it] for it in (first, second)] == embedder.tokenizer(texts)["input_ids"]
    assert second[:2] == [
        {"id": 101, "text": "[CLS]", "special": True, "start": None, "stop": None},
        {"id": 1038, "text": "b", "special": False, "start": 0, "stop": 1},
    ]


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/embed", {"inputs": []}, 400, "`inputs` cannot be empty"),
        ("/embed", {"inputs": "word " * 300, "truncate": False}, 422, "256"),
        ("/embed", {"inputs": "a", "normalize": "yes"}, 422, "`normalize` is not valid"),
        ("/embed", {"inputs": "a", "model": "moods"}, 424, "cannot embed"),
        ("/predict", {"inputs": ["a", "b", "c"]}, 422, "a pair"),
        ("/rerank", {"texts": ["a"]}, 422, "`query` is missing"),
        ("/tokenize", {"inputs": "a"}, 400, f"{NAME}, moods"),
        ("/embed", ["a"], 400, "not a JSON object"),
    ],
)
def test_tei_errors(server, path, body, status, words):
    answer = server.post(path, json=body)
    assert (answer.status_code, set(answer.json())) == (status, {"error", "error_type"})
    assert words in answer.json()["error"]


def test_answers_are_counted_by_api(server):
    before = request_counts(server)
    server.post("/v1/embeddings", json={"input": "a"})
    server.post("/v2/rerank", json={"model": NAME, "query": "a", "documents": ["b"]})
    server.post("/embed", data="{")
    assert server.get("/embed").headers["allow"] == "POST"
    version = server.get(f"/v2/models/{NAME}").json()["versions"][0]
    expected = [(NAME, version, "openai", "200"), (NAME, version, "cohere", "400"), ("", "", "tei", "400")]
    assert request_counts(server) - before == dict.fromkeys(expected, 1)
