"""The example: an unedited BentoML service around a real model, called by BentoML's own client."""

import subprocess
import sys

from harness import ROOT, hugging_face

EXAMPLE = ROOT / "examples" / "sentiment"
MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def test_bentomls_client_calls_distilbert(start):
    for name in "config.json", "model.safetensors", "tokenizer_config.json", "vocab.txt":
        hugging_face(MODEL, name)
    server = start("serve", "service:Sentiment", cwd=EXAMPLE, env={"HF_HUB_OFFLINE": "1"}, timeout=170)
    texts = ["A wonderful film.", "Dull, slow and far too long."]
    printed = subprocess.check_output(
        [sys.executable, EXAMPLE / "client.py", "--url", server.url, *texts], text=True
    )
    assert [line.split()[0] for line in printed.splitlines()] == ["POSITIVE", "NEGATIVE"]
    assert (
        "NEGATIVE"
        in server.post("/v1/models/Sentiment:predict", json={"instances": texts}).json()["predictions"][1]
    )
