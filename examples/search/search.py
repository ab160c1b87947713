"""Searches Python's help pages: vectors find likely paragraphs, and a reranker puts them in order.

pip install numpy openai cohere
infermux serve hf://sentence-transformers/all-MiniLM-L6-v2 hf://cross-encoder/ms-marco-MiniLM-L6-v2 &
python search.py "How do I leave a loop early?"
"""

from __future__ import annotations

import argparse
import textwrap
from pydoc_data.topics import topics

import cohere
import numpy as np
import openai

EMBEDDER, RERANKER = "all-MiniLM-L6-v2", "ms-marco-MiniLM-L6-v2"
TOPICS = ["assert", "break", "continue", "del", "for", "global", "lambda", "pass", "return", "while", "yield"]
# A reranker reads the question with each paragraph, so it is more exact, and too slow for them all.
CANDIDATES = 10


def paragraphs() -> list[str]:
    found = (" ".join(part.split()) for topic in TOPICS for part in topics[topic].split("\n\n"))
    return [text for text in found if len(text) > 80]


def embed(url: str, texts: list[str]) -> np.ndarray:
    """One vector of length 1 for each text. A server without keys takes any."""
    answer = openai.OpenAI(base_url=f"{url}/v1", api_key="none").embeddings.create(
        model=EMBEDDER, input=texts
    )
    return np.array([each.embedding for each in answer.data])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("question")
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    options = parser.parse_args()

    texts = paragraphs()
    cosines = embed(options.url, texts) @ embed(options.url, [options.question])[0]
    candidates = [texts[index] for index in np.argsort(-cosines)[:CANDIDATES]]
    reranker = cohere.ClientV2(base_url=options.url, api_key="none")
    for result in reranker.rerank(
        model=RERANKER, query=options.question, documents=candidates, top_n=3
    ).results:
        print(f"{result.relevance_score:.3f}  {textwrap.shorten(candidates[result.index], 160)}")


if __name__ == "__main__":
    main()
