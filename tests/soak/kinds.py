"""Trees, an MLflow folder, text models and photos, each with its own library's answers."""

import base64
import json
import pickle
import random
from typing import Any, NamedTuple

import numpy as np
from photos.calls import CHINA, FLOWER, SMALL, assert_same_pixels
from PIL import Image
from text import folders as texts
from text.calls import assert_close

from bench.photos import opened, saved
from harness import cached, graphs
from harness.calls import Refused
from mlflow_models import folders as mlflow_folders
from mlflow_models.answers import approximately
from tables import fraud


class Variant(NamedTuple):
    files: dict
    answers: Any


def files_in(folder):
    """The largest comes last, so that no part of an upload is a whole model."""
    paths = sorted((path for path in folder.rglob("*") if path.is_file()), key=lambda it: it.stat().st_size)
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


class Kind:
    """A model whose versions take turns between `variants` that answer differently.

    Each of `steps` is a method that is run over and over, with an `Http` client of its own.
    """

    settings = ""
    #: The oldest version that may still answer, and the newest.
    oldest = newest = 1

    def variant(self, version):
        return self.variants[version % len(self.variants)]

    def objects(self, version):
        return {f"{self.name}/{version}/{path}": data for path, data in self.variant(version).files.items()}

    def check(self, ask, compare):
        """`compare` fails unless what `ask` returned fits the answers that it is given."""
        oldest = self.oldest
        got = ask()
        for version in range(oldest, self.newest):
            try:
                return compare(got, self.variant(version).answers)
            except AssertionError:
                continue
        return compare(got, self.variant(self.newest).answers)


class Trees(Kind):
    name, steps = "fraud", ("csv", "records")

    def __init__(self, folder):
        self.table, models = fraud.frame(300), fraud.Models(folder)
        self.variants = [
            Variant({"model.txt": models.paths[name].read_bytes()}, models.predict[name](self.table))
            for name in ("numbers", "mixed")
        ]
        self.heading, *self.lines = self.table.to_csv(index=False).splitlines()
        self.objects_by_row = json.loads(self.table.to_json(orient="records"))

    def _score(self, ask):
        rows = random.sample(range(len(self.table)), random.randint(1, 40))
        self.check(lambda: ask(rows), lambda got, all: np.testing.assert_allclose(got, all[rows], atol=1e-6))

    def csv(self, client):
        def ask(rows):
            body = "\n".join([self.heading, *(self.lines[row] for row in rows)]).encode()
            answer = client.post("/v2/models/fraud/infer", body, {"Content-Type": "text/csv"})
            return next(it["data"][1::2] for it in answer["outputs"] if it["name"] == "probabilities")

        self._score(ask)

    def records(self, client):
        def ask(rows):
            answer = client.post("/v1/models/fraud:predict", [self.objects_by_row[row] for row in rows])
            return [row["probabilities"][1] for row in answer["predictions"]]

        self._score(ask)


class Mlflow(Kind):
    name, steps = "registered", ("invoke",)

    def __init__(self):
        folder = cached("mlflow-folders", mlflow_folders.build)
        cases = pickle.loads((folder / "cases").read_bytes())
        names = "xgboost_classifier", "lightgbm_booster"
        self.variants = [Variant(files_in(folder / name / "1"), cases[name]) for name in names]

    def invoke(self, client):
        """About half of the requests are wrong, and must get MLflow's status."""
        title, (content_type, body, *_) = random.choice(list(self.variants[0].answers.items()))

        def ask():
            try:
                return 200, client.post("/invocations?model=registered", body, {"Content-Type": content_type})
            except Refused as refusal:
                return refusal.args

        def compare(got, cases):
            *_, status, text = cases[title]
            assert got[0] == status and (status != 200 or got[1] == approximately(json.loads(text))), (
                title,
                got,
            )

        self.check(ask, compare)


class Text(Kind):
    def __init__(self):
        models = texts.folders() / "models"
        self.variants = [Variant(files_in(models / name), texts.expected(name)) for name in self.folders]

    def _send(self, ask):
        places = [place for place, text in enumerate(texts.TEXTS) if text.strip()]
        places = random.sample(places, random.randint(1, 5))
        chosen = [texts.TEXTS[place] for place in places]
        self.check(lambda: ask(chosen), lambda got, all: assert_close(got, all[places]))


class Embedder(Text):
    name, steps, folders = "embedder", ("embed",), ("bert", "roberta")

    def embed(self, client):
        def ask(chosen):
            answer = client.post("/v1/embeddings", {"model": self.name, "input": chosen})
            return [each["embedding"] for each in answer["data"]]

        self._send(ask)


class Reranker(Text):
    name, steps, folders = "reranker", ("rerank",), ("bert-reranker", "mpnet-reranker")

    def rerank(self, client):
        def ask(chosen):
            ranks = client.post("/rerank", {"model": self.name, "query": texts.TEXTS[0], "texts": chosen})
            return [each["score"] for each in sorted(ranks, key=lambda each: each["index"])]

        self._send(ask)


class Photos(Kind):
    """The model gives back the pixels that it gets."""

    name, steps = "pixels", ("send", "send_truncated")
    settings = "image = {}"

    def __init__(self):
        self.photos = [CHINA, FLOWER, saved(SMALL), saved(SMALL, "PNG")]
        self.variants = [
            Variant(
                {"model.onnx": graphs.identity(np.uint8, ("n", height, width, 3))},
                np.array([opened(file).resize((width, height), Image.BILINEAR) for file in self.photos]),
            )
            for height, width in [(16, 24), (20, 20)]
        ]

    def _post(self, client, files):
        instances = [{"b64": base64.b64encode(file).decode()} for file in files]
        return np.array(client.post("/v1/models/pixels:predict", {"instances": instances})["predictions"])

    def send(self, client):
        places = random.choices(range(len(self.photos)), k=random.randint(1, 3))
        self.check(
            lambda: self._post(client, [self.photos[place] for place in places]),
            lambda got, all: assert_same_pixels(got, all[places]),
        )

    def send_truncated(self, client):
        file = random.choice(self.photos)
        try:
            self._post(client, [self.photos[-1], file[: int(len(file) * random.uniform(0.3, 0.9))]])
        except Refused as refusal:
            status, message = refusal.args
            assert status == 400 and "file 2 of 2" in message and "truncated" in message, refusal
        else:
            raise AssertionError("a truncated photo was answered")
