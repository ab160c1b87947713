"""Small models with random weights, saved by the real libraries, each with those libraries' answers.

Every weight is random, gains and biases too, and large enough that a wrong position, token type,
activation or epsilon moves an answer far past the tolerance.
"""

import json
import shutil
import warnings

import numpy as np

from harness import cached

FAMILIES = ["bert", "roberta", "xlm-roberta", "mpnet", "distilbert"]
MAX_TOKENS = 150
PROSE = (
    "The quick brown fox jumps over the lazy dog. Paris is the capital of France, and Berlin of Germany. "
    "A server answers each query with a vector; similar passages lie near each other. Café naïve Ångström. "
)
TEXTS = [
    "What is the capital of France?",
    "",
    " ",
    "\t\n \u00a0\u200b",
    "  spaces  Around and\nBETWEEN  ",
    "x",
    "東京は日本の首都です。北京是中国的首都。한국어",
    "مرحبا بالعالم שלום עולם \u202eabc",
    "👩‍👩‍👧 🙂🙂 fox 🇫🇷",
    "Café naïve e\u0301 İSTANBUL ΟΔΟΣ ﬁ \x00\ufffd",
    "a [SEP] b [PAD] <pad> c </s> <mask> [MASK] d",
    "z" * 300,
    PROSE,
    PROSE * 40,
]
# Each is cut differently: not at all, the text, the query, and both.
PAIRS = [(TEXTS[0], text) for text in TEXTS] + [(PROSE * 9, "fox"), (PROSE * 9, PROSE * 7), ("", "")]
PROMPTS = {"query": "Find a passage for the query: ", "document": "passage: "}


def folders():
    return cached("text", _build)


def expected(name, key="default"):
    return np.load(folders() / "answers" / f"{name}.npz")[key]


def edit(path, drop=(), **changes):
    contents = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps({key: value for key, value in contents.items() if key not in drop} | changes))


def _tokenizer(family, **options):
    import transformers as t
    from tokenizers import pre_tokenizers

    letters = sorted(set(PROSE + PROSE.lower() + "?東京日本مرحبا🙂οδσς") - {" "})
    words = sorted({word.strip(".,;") for word in (PROSE + PROSE.lower()).split() if len(word) > 2})
    specials = ["<s>", "<pad>", "</s>", "<unk>"]
    if family == "xlm-roberta":
        pieces = ["▁", *letters, *(f"▁{word}" for word in words)]
        scored = [(piece, -5 - index / 100) for index, piece in enumerate(pieces)]
        return t.XLMRobertaTokenizer([*((token, 0.0) for token in specials), *scored, ("<mask>", 0.0)])
    if family == "roberta":
        merges = [("Ġ", "t"), ("h", "e"), ("Ġt", "he"), ("e", "r"), ("Ġ", "a"), ("i", "s"), ("o", "f")]
        tokens = [*specials, *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges), "<mask>"]
        return t.RobertaTokenizer({token: index for index, token in enumerate(tokens)}, merges)
    bracketed = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    specials = [*specials, "[UNK]", "<mask>"] if family == "mpnet" else bracketed
    tokens = [*specials, *letters, *(f"##{letter}" for letter in letters), *words]
    kind = {"mpnet": t.MPNetTokenizer, "distilbert": t.DistilBertTokenizer}.get(family, t.BertTokenizer)
    return kind({token: index for index, token in enumerate(tokens)}, **options)


def _transformer(folder, family, labels=0, tokenizer=None, **changes):
    import torch
    import transformers as t

    tokenizer = tokenizer or _tokenizer(family)
    offset = 2 if family in ("roberta", "xlm-roberta", "mpnet") else 0
    sizes = {"hidden_size": 36, "num_hidden_layers": 2, "num_attention_heads": 3}
    if family == "distilbert":
        sizes |= {"hidden_dim": 50}
    else:
        sizes |= {"intermediate_size": 50, "layer_norm_eps": 1e-2}
    if labels:
        sizes["id2label"] = dict(enumerate(["bad", "fair", "good"][:labels]))
    sizes |= {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
    config = t.AutoConfig.for_model(family, max_position_embeddings=MAX_TOKENS + offset, **sizes | changes)
    model = (t.AutoModelForSequenceClassification if labels else t.AutoModel).from_config(config)
    with torch.no_grad():
        for name, weights in model.named_parameters():
            weights.normal_(1 if "norm.weight" in name.lower() else 0, 0.25)
    tokenizer.model_max_length = MAX_TOKENS
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model.eval()


def _make_classic(folder, max_tokens, lowercases=False):
    """As releases before 5.4 saved it, with a stale limit and padding in tokenizer.json."""
    modules = json.loads((folder / "modules.json").read_text())
    for module in modules:
        module["type"] = "sentence_transformers.models." + module["type"].rsplit(".")[-1]
        if module["type"].endswith("Normalize"):
            shutil.rmtree(folder / module["path"])
    (folder / "modules.json").write_text(json.dumps(modules))
    options = {"max_seq_length": max_tokens, "do_lower_case": lowercases}
    (folder / "sentence_bert_config.json").write_text(json.dumps(options))
    pooling = folder / "1_Pooling/config.json"
    modes = np.atleast_1d(json.loads(pooling.read_text())["pooling_mode"])
    keys = {"lasttoken": "lasttoken", "mean": "mean_tokens", "max": "max_tokens", "cls": "cls_token"}
    flags = {f"pooling_mode_{key}": mode in modes for mode, key in keys.items()}
    edit(pooling, ["pooling_mode", "embedding_dimension"], word_embedding_dimension=36, **flags)
    padding = {"strategy": {"Fixed": 16}, "direction": "Right", "pad_to_multiple_of": None}
    edit(
        folder / "tokenizer.json",
        truncation={"max_length": 16, "strategy": "LongestFirst", "stride": 0, "direction": "Right"},
        padding=padding | {"pad_id": 0, "pad_type_id": 0, "pad_token": "[PAD]"},
    )


def _export(model, path, inputs, output):
    import torch

    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *tensors):
            return self.model(**dict(zip(inputs, tensors, strict=True)))[output]

    ids = torch.arange(5, 19).reshape(2, 7)
    samples = {"input_ids": ids, "attention_mask": (ids != 18).long(), "token_type_ids": ids * 0}
    samples["position_ids"] = torch.arange(7).repeat(2, 1)
    axes = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    path.parent.mkdir(exist_ok=True)
    torch.onnx.export(
        Wrapper().eval(),
        tuple(samples[name] for name in inputs),
        path,
        input_names=inputs,
        output_names=[output],
        dynamic_shapes=((axes,) * len(inputs),),
        external_data=False,
        verbose=False,
    )


def _build(root):
    import torch
    import transformers as t
    from sentence_transformers import CrossEncoder, SentenceTransformer
    from sentence_transformers.sentence_transformer import modules as m

    warnings.simplefilter("ignore")
    t.logging.disable_progress_bar()
    torch.manual_seed(0)
    models, answers = root / "models", root / "answers"
    answers.mkdir()
    in_floats = {"model_kwargs": {"dtype": torch.float32}, "device": "cpu"}

    def embedder(name, family, pooling="mean", after=(), includes_prompt=True, options=None, **changes):
        folder = models / name
        model = _transformer(folder, family, **changes)
        steps = [m.Transformer(str(folder)), m.Pooling(36, pooling, includes_prompt), *after]
        SentenceTransformer(modules=steps, **options or {}).save(str(folder), create_model_card=False)
        return folder, model

    def record(folder):
        model = SentenceTransformer(str(folder), **in_floats)
        prompted = {name: model.encode(TEXTS, prompt_name=name) for name in model.prompts}
        tokens = model.preprocess(TEXTS)["attention_mask"].sum(1)
        np.savez(answers / folder.name, default=model.encode(TEXTS), tokens=tokens, **prompted)

    def record_scores(folder):
        model = CrossEncoder(str(folder), **in_floats)
        logits = model.predict(PAIRS, activation_fn=torch.nn.Identity())
        np.savez(answers / folder.name, default=model.predict(PAIRS), logits=logits)

    def record_classes(folder):
        classify = t.pipeline("text-classification", str(folder), top_k=None, truncation=True, device="cpu")

        def table(inputs):
            rows = [{it["label"]: it["score"] for it in row} for row in classify(inputs)]
            return [[row[label] for label in classify.model.config.id2label.values()] for row in rows]

        pairs = [{"text": first, "text_pair": second} for first, second in PAIRS]
        np.savez(answers / folder.name, default=table(TEXTS), pairs=table(pairs))

    for family in FAMILIES:
        record(embedder(family, family, after=[m.Normalize()])[0])
        folder, _ = embedder(f"{family}-classic", family, "cls", [m.Normalize()])
        _make_classic(folder, 40)
        record(folder)
        _transformer(folder := models / f"{family}-reranker", family, labels=1)
        record_scores(folder)
        _transformer(folder := models / f"{family}-classifier", family, labels=3)
        record_classes(folder)

    modes = ["lasttoken", "weightedmean", "cls", "mean_sqrt_len_tokens", "max", "mean"]
    layers = [m.Dense(216, 40), m.Normalize(), m.Dense(40, 40, False, torch.nn.Sigmoid(), use_residual=True)]
    layers += [m.LayerNorm(40), m.Dropout(), m.Dense(40, 20, True, torch.nn.GELU(), use_residual=True)]
    record(embedder("modules", "bert", modes, layers)[0])
    prompts = {"prompts": PROMPTS, "default_prompt_name": "document"}
    record(embedder("prompts", "bert", options=prompts)[0])
    unpooled = ["cls", "mean", "weightedmean", "max"]
    record(embedder("unpooled-prompts", "roberta", unpooled, includes_prompt=False, options=prompts)[0])
    record(embedder("shortened", "bert", after=[m.Normalize()], options={"truncate_dim": 10})[0])
    record(embedder("tanh-gelu", "bert", hidden_act="gelu_new")[0])
    record(embedder("bert-with-unigrams", "bert", tokenizer=_tokenizer("xlm-roberta"))[0])

    cased = _tokenizer("bert", do_lower_case=False)
    folder, _ = embedder("lowercased", "bert", ["lasttoken", "max", "cls"], tokenizer=cased)
    _make_classic(folder, 64, lowercases=True)
    record(folder)

    _transformer(folder := models / "bare", "bert")
    edit(folder / "tokenizer_config.json", truncation_side="left")
    record(folder)

    for name, dtype in [("half", torch.float16), ("shards", torch.bfloat16)]:
        model = _transformer(folder := models / name, "bert")
        (folder / "model.safetensors").unlink()
        model.to(dtype).save_pretrained(folder, max_shard_size="20KB" if name == "shards" else "1GB")
        record(folder)

    _transformer(
        folder := models / "vocabulary", "distilbert", labels=3, problem_type="multi_label_classification"
    )
    vocabulary = _tokenizer("distilbert").get_vocab()
    (folder / "vocab.txt").write_text("\n".join(sorted(vocabulary, key=vocabulary.get)) + "\n")
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer_config.json").write_text(json.dumps({"model_max_length": MAX_TOKENS}))
    record_classes(folder)

    _transformer(folder := models / "saved-reranker", "bert", labels=1)
    CrossEncoder(str(folder), activation_fn=torch.nn.Tanh()).save(str(folder), create_model_card=False)
    record_scores(folder)
    _transformer(folder := models / "modular-reranker", "bert")
    score = m.Dense(36, 1, activation_function=None, module_output_name="scores")
    steps = [m.Transformer(str(folder)), m.Pooling(36, "mean"), score]
    CrossEncoder(modules=steps).save(str(folder), create_model_card=False)
    record_scores(folder)

    usual = ["input_ids", "attention_mask"]
    folder, model = embedder("both", "bert", after=[m.Normalize()])
    _export(model, folder / "onnx/model.onnx", [*usual, "token_type_ids"], "last_hidden_state")
    record(folder)
    modern = {
        "tokenizer": _tokenizer("distilbert"),
        "local_attention": 8,
        "bos_token_id": 2,
        "eos_token_id": 3,
    }
    folder, model = embedder("modernbert", "modernbert", after=[m.Normalize()], **modern)
    _export(model, folder / "onnx/model.onnx", usual, "last_hidden_state")
    record(folder)
    model = _transformer(folder := models / "electra-reranker", "electra", labels=1, embedding_size=20)
    _export(model, folder / "model.onnx", [*usual, "token_type_ids"], "logits")
    record_scores(folder)
    decoder = {
        "tokenizer": _tokenizer("roberta"),
        "num_key_value_heads": 1,
        "head_dim": 12,
        "use_cache": False,
    }
    folder, model = embedder("qwen", "qwen3", "lasttoken", [m.Normalize()], **decoder)
    _export(model, folder / "onnx/model.onnx", [*usual, "position_ids"], "last_hidden_state")
    record(folder)
