"""A BentoML service around a Hugging Face model. It knows nothing of infermux.

pip install bentoml torch transformers
infermux serve service:Sentiment
python client.py "What a fine day."
"""

import bentoml
from transformers import pipeline

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


@bentoml.service(resources={"cpu": "2"}, traffic={"timeout": 30})
class Sentiment:
    def __init__(self) -> None:
        self.classifier = pipeline("sentiment-analysis", model=MODEL)

    @bentoml.api(batchable=True, max_batch_size=32)
    def classify(self, texts: list[str]) -> list[dict]:
        return self.classifier(texts, truncation=True)
