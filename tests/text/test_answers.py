"""Every family and folder format, against sentence-transformers and transformers."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from text.calls import assert_close, call, counter, embed, score, strings, tokenize, unit
from text.folders import FAMILIES, MAX_TOKENS, PAIRS, PROMPTS, PROSE, TEXTS, expected

from harness import Repository
from harness.inference import refused

EMBEDDERS = [*FAMILIES, *(f"{family}-classic" for family in FAMILIES)]
EMBEDDERS += ["modules", "prompts", "unpooled-prompts", "shortened", "tanh-gelu", "bert-with-unigrams"]
EMBEDDERS += ["lowercased", "bare", "half", "shards", "both", "modernbert", "qwen"]
RERANKERS = [f"{kind}-reranker" for kind in [*FAMILIES, "saved", "modular", "electra"]]
SETTINGS = """
[models.tuned]
prompts = { query = "Find a passage for the query: ", passage = "passage: " }
default_prompt_name = "passage"
accept_token_ids = true
[models.int8]
precision = "int8"
[models.short]
max_tokens = 20
batch_tokens = 50
[models.by-onnx]
engine = "onnx"
"""


@pytest.fixture(scope="module")
def server(module_start, models, tmp_path_factory):
    root = Repository(tmp_path_factory.mktemp("text") / "models").path
    copies = {"tuned": "prompts", "int8": "bert", "short": "bert", "by-onnx": "both"}
    for name, source in ({folder.name: folder.name for folder in models.iterdir()} | copies).items():
        (root / name).mkdir()
        (root / name / "1").symlink_to(models / source)
    (root.parent / "settings.toml").write_text(SETTINGS)
    return module_start("serve", root, "--config", root.parent / "settings.toml")


@pytest.mark.parametrize("name", EMBEDDERS)
def test_an_embedder_answers_as_sentence_transformers(server, name):
    assert_close(embed(server, name, TEXTS), expected(name))


@pytest.mark.parametrize("name", RERANKERS)
def test_a_reranker_answers_as_its_cross_encoder(server, name):
    logits = expected(name, "logits")
    assert_close(score(server, name, PAIRS), expected(name))
    assert_close(score(server, name, PAIRS, raw_scores=True), logits)
    one_query = call(server, name, {"raw_scores": False}, query=TEXTS[:1], text=TEXTS)
    assert_close(one_query["score"], 1 / (1 + np.exp(-logits[: len(TEXTS)])))


@pytest.mark.parametrize("name", [*(f"{family}-classifier" for family in FAMILIES), "vocabulary"])
def test_a_classifier_answers_as_its_pipeline(server, name):
    answer = call(server, name, text=TEXTS)
    assert_close(answer["probabilities"], expected(name))
    assert answer["label"].tolist() == [[b"bad", b"fair", b"good"][row.argmax()] for row in expected(name)]
    firsts, seconds = zip(*PAIRS, strict=True)
    assert_close(call(server, name, text=firsts, text_pair=seconds)["probabilities"], expected(name, "pairs"))


@pytest.mark.parametrize("name", ["mpnet", "bert-classic", "int8"])
def test_batch_mates_change_no_bit(server, name):
    together = embed(server, name, TEXTS)
    with ThreadPoolExecutor(8) as pool:
        alone = list(pool.map(lambda text: embed(server, name, [text])[0], TEXTS * 2))
    np.testing.assert_array_equal(alone, np.tile(together, (2, 1)))


def test_int8_is_close_and_is_not_float32(server):
    cosines = (embed(server, "int8", TEXTS) * expected("bert")).sum(1)
    assert 0.99 < cosines.min() < 0.999999


def test_the_onnx_file_can_be_chosen(server):
    assert_close(embed(server, "by-onnx", TEXTS), expected("both"))
    lines = server.session.get(server.metrics_url).text.splitlines()
    engines = [line for line in lines if line.startswith("infermux_model_info{")]
    assert any('model="by-onnx"' in line and "onnxruntime" in line for line in engines)


@pytest.mark.parametrize("name", ["prompts", "unpooled-prompts", "tuned"])
def test_a_request_chooses_its_prompt(server, name):
    answers = {kind: expected("prompts" if name == "tuned" else name, kind) for kind in PROMPTS}
    assert_close(embed(server, name, TEXTS, prompt_name="query"), answers["query"])
    assert_close(embed(server, name, TEXTS, input_type="search_query"), answers["query"])
    assert_close(embed(server, name, TEXTS, input_type="passage"), answers["document"])
    assert_close(embed(server, name, TEXTS), answers["document"])
    with refused("INVALID_ARGUMENT", '"query"'):
        embed(server, name, TEXTS, prompt_name="qeury")


def test_a_vector_is_cut_and_then_normalised(server):
    assert_close(embed(server, "bert", TEXTS, dimensions=7), unit(expected("bert")[:, :7]))
    assert_close(embed(server, "bare", TEXTS, dimensions=7), expected("bare")[:, :7])
    assert_close(embed(server, "bare", TEXTS, normalize=True), unit(expected("bare")))
    raw = embed(server, "bert", TEXTS, normalize=False)
    assert np.linalg.norm(raw, axis=1).min() > 2
    assert_close(unit(raw), expected("bert"))
    with refused("INVALID_ARGUMENT", "`dimensions` is 37, and the model has 36"):
        embed(server, "bert", TEXTS, dimensions=37)


def test_long_text_is_cut_and_counted_or_refused(server):
    before = counter(server, "truncated", "short")
    cut = embed(server, "short", ["fox " * 18, "fox " * 18 + "dog", "dog " + "fox " * 18])
    assert counter(server, "truncated", "short") == before + 2
    np.testing.assert_array_equal(cut[0], cut[1])
    np.testing.assert_array_equal(embed(server, "bert", ["fox " * 99], max_tokens=20)[0], cut[0])
    left = embed(server, "short", ["dog " + "fox " * 18], truncation_direction="Left")
    np.testing.assert_array_equal(left[0], cut[0])
    assert not np.allclose(cut[0], cut[2])
    with refused("OUT_OF_RANGE", "text 1 has 21 tokens, and the limit is 20"):
        embed(server, "short", ["fox", "fox " * 19], truncate=False)
    whole = score(server, "bert-reranker", [("dog", "fox fox")])
    assert score(server, "bert-reranker", [("dog", "fox fox dog")], max_tokens_per_doc=2) == whole


def test_an_answer_counts_its_tokens(server):
    body = {"inputs": [{"name": "text", "datatype": "BYTES", "shape": [len(TEXTS)], "data": TEXTS}]}
    answer = server.post("/v2/models/roberta/infer", json=body).json()
    assert answer["parameters"]["prompt_tokens"] == expected("roberta", "tokens").sum()


@pytest.mark.parametrize("name", ["bert", "roberta", "xlm-roberta"])
def test_tokens_and_their_places_are_the_tokenizers(server, models, name):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(models / name / "tokenizer.json"))
    tokenizer.no_padding(), tokenizer.no_truncation()
    for text, found in zip(TEXTS, tokenize(server, name, TEXTS), strict=True):
        encoding = tokenizer.encode(text)
        assert found["token_ids"] == encoding.ids
    (found,), encoding = tokenize(server, name, [PROSE]), tokenizer.encode(PROSE)
    assert found["special"] == [True, *[False] * (len(encoding) - 2), True]
    placed = [it for it in zip(found["start"], found["stop"], encoding.offsets, strict=True) if it[0] >= 0]
    assert len(placed) > 0.6 * len(encoding)
    for start, stop, (first, last) in placed:
        assert (start, stop) == (len(PROSE[:first].encode()), len(PROSE[:last].encode()))


def test_token_ids_are_taken_only_where_the_settings_say(server):
    (tokens,) = tokenize(server, "tuned", TEXTS[:1])
    ids = np.uint32(tokens["token_ids"])
    answer = call(server, "tuned", token_ids=np.tile(ids, 2), lengths=np.uint32([len(ids)] * 2))
    assert_close(answer["embedding"], expected("prompts")[[0, 0]])
    with refused("INVALID_ARGUMENT", "has the token 100257"):
        call(server, "tuned", token_ids=np.uint32([100257]), lengths=np.uint32([1]))
    with refused("INVALID_ARGUMENT", "do not add up"):
        call(server, "tuned", token_ids=ids, lengths=np.uint32([1]))
    with refused("INVALID_ARGUMENT", "unexpected inference input"):
        call(server, "prompts", token_ids=ids, lengths=np.uint32([len(ids)]))


@pytest.mark.parametrize(
    ("texts", "status", "message"),
    [
        (lambda: strings([]), "INVALID_ARGUMENT", "`text` is empty"),
        (lambda: np.array([b"\xff"], dtype=object), "INVALID_ARGUMENT", "`text` 0 is not UTF-8"),
        (lambda: ["a"] * 2049, "OUT_OF_RANGE", "2049 texts, and the limit is 2048"),
        (lambda: ["a", "b" * (2**20 + 1)], "OUT_OF_RANGE", "`text` 1 has 1048577 bytes"),
        (lambda: ["b" * 2**20] * 17, "OUT_OF_RANGE", "bytes of text, and the limit is 16777216"),
        (lambda: ["a " * MAX_TOKENS] * 2048, "OUT_OF_RANGE", "limit of 300000 tokens"),
    ],
)
def test_a_request_past_a_limit_is_refused_before_it_runs(server, texts, status, message):
    before = counter(server, "inputs", "distilbert")
    with refused(status, message):
        call(server, "distilbert", text=texts())
    assert counter(server, "inputs", "distilbert") == before


def test_unequal_lists_are_not_paired(server):
    with refused("INVALID_ARGUMENT", "2 texts cannot be paired with 3"):
        call(server, "bert-reranker", query=TEXTS[:2], text=TEXTS[:3])


def test_tensorflow_servings_rest_api_takes_text(server):
    answer = server.post("/v1/models/bert:predict", json={"instances": TEXTS}).json()
    assert_close(answer["predictions"], expected("bert"))
    rows = [{"query": query, "text": text} for query, text in PAIRS]
    answer = server.post("/v1/models/bert-reranker:predict", json={"instances": rows}).json()
    assert_close(answer["predictions"], expected("bert-reranker"))
