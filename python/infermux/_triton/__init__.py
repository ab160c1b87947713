"""Triton's Python backend: the classes that a `model.py` uses, and the worker that runs it."""
