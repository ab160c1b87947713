"""What the end-to-end tests share: servers to start, repositories to write, and files to read."""

from harness.files import CACHE, ROOT, cached, corpus, hugging_face, minilm
from harness.repository import Repository
from harness.server import Server, binary, free_ports, run, wait_until

__all__ = [
    "CACHE",
    "ROOT",
    "Repository",
    "Server",
    "binary",
    "cached",
    "corpus",
    "free_ports",
    "hugging_face",
    "minilm",
    "run",
    "wait_until",
]
