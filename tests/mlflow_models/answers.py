"""Compares an answer with MLflow's."""

import json

import pytest


def approximately(value):
    if isinstance(value, dict):
        return {key: approximately(each) for key, each in value.items()}
    if isinstance(value, list):
        return [approximately(each) for each in value]
    return pytest.approx(value, abs=1e-5) if isinstance(value, float) else value


def invoke(server, content_type, body, **query):
    return server.post("/invocations", data=body, headers={"Content-Type": content_type}, params=query)


def assert_agrees(answer, status, text, title):
    assert answer.status_code == status, (title, answer.text, text)
    if status == 200:
        assert answer.json() == approximately(json.loads(text)), title
    elif status == 400:
        assert answer.json().keys() == {"error_code", "message"} <= json.loads(text).keys(), title
