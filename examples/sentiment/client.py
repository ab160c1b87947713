"""Calls the service with BentoML's own client."""

import argparse

import bentoml

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("texts", nargs="+")
parser.add_argument("--url", default="http://127.0.0.1:8000")
options = parser.parse_args()

with bentoml.SyncHTTPClient(options.url) as client:
    for text, verdict in zip(options.texts, client.classify(options.texts)):
        print(f"{verdict['label']} {verdict['score']:.3f} {text}")
