"""Fetches all-MiniLM-L6-v2 (Apache-2.0, 90 MB) and its vocabulary into the repository beside this file."""

import shutil
from pathlib import Path

from huggingface_hub import hf_hub_download

MODELS = Path(__file__).parent / "models"
FILES = {"onnx/model.onnx": "minilm/1/model.onnx", "tokenizer.json": "tokenizer/1/tokenizer.json"}

if __name__ == "__main__":
    for source, target in FILES.items():
        shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", source), MODELS / target)
