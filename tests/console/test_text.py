"""The views of embedders, rerankers, classifiers and language models, against their libraries' answers."""

import ast
import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect
from text.folders import TEXTS, expected, folders

from console.browser import in_both_browsers, region, run_snippets, send
from console.zoo import HOSTILE, MARKUP
from llm.engines import StandIn, add_gguf

#: Those of `TEXTS` that fit on a line.
PLACES = [0, 5, 6, 8, 12]
LINES = [TEXTS[place] for place in PLACES]
#: With blank lines, which are no texts.
TYPED = "\n".join([LINES[0], " ", *LINES[1:], ""])
REPLY = "one <b>two</b> 東京"


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    return StandIn(tmp_path_factory.mktemp("engine"))


@pytest.fixture(scope="module")
def server(module_start, module_repository, engine):
    add_gguf(module_repository, "talker", REPLY)
    # The vectors of `lowercased` do not have length 1.
    names = ["lowercased", "bert-reranker", "bert-classifier"]
    targets = [folders() / "models" / name for name in names]
    return module_start("serve", module_repository, *targets, env=engine.env)


def box(page, name):
    return page.get_by_role("textbox", name=name, exact=True)


def numbers(locator):
    return np.array([float(text) for text in locator.all_text_contents()])


@in_both_browsers
def test_texts_give_a_grid_of_their_cosines(server, visit):
    vectors = expected("lowercased")[PLACES]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    cosines = vectors @ vectors.T
    assert np.ptp(cosines) > 0.05
    page = visit(server.url, model="lowercased")
    box(page, "text").fill(TYPED)
    grid = send(page).get_by_role("table", name="Similarity")
    assert grid.locator(".name").all_text_contents() == LINES
    np.testing.assert_allclose(numbers(grid.locator("td")), cosines.ravel(), atol=0.0051)


@in_both_browsers
def test_a_query_ranks_passages(server, visit):
    scores = 1 / (1 + np.exp(-expected("bert-reranker", "logits")[PLACES]))
    order = np.argsort(-scores)
    assert list(order) != sorted(order)
    page = visit(server.url, model="bert-reranker")
    box(page, "query").fill(TEXTS[0])
    box(page, "text").fill(TYPED)
    ranking = send(page).get_by_role("list", name="Ranking")
    assert ranking.locator(".name").all_text_contents() == [LINES[at] for at in order]
    assert ranking.locator(".quiet").all_text_contents() == [f"line {[1, 3, 4, 5, 6][at]}" for at in order]
    np.testing.assert_allclose(numbers(ranking.locator("code")), scores[order], atol=2e-4)


@in_both_browsers
def test_texts_and_pairs_get_their_labels(server, visit):
    def check(answers):
        labelled = send(page).get_by_role("list", name="Labels")
        names = np.array(["bad", "fair", "good"])[np.argsort(-answers)]
        expect(labelled.locator(".bars .name")).to_have_text(names.ravel().tolist())
        np.testing.assert_allclose(numbers(labelled.locator("code")), -np.sort(-answers).ravel(), atol=2e-4)

    page = visit(server.url, model="bert-classifier")
    box(page, "text").fill(TYPED)
    check(expected("bert-classifier")[PLACES])
    box(page, "text").fill(TEXTS[0])
    box(page, "text_pair").fill("\n".join(LINES[1:3]))
    expect(page.get_by_role("alert")).to_have_text("text_pair: Line 2 has no text on the same line above.")
    box(page, "text").fill("\n".join([TEXTS[0]] * 2))
    check(expected("bert-classifier", "pairs")[PLACES[1:3]])


def test_users_text_stays_text_and_a_long_list_is_cut(server, visit):
    page = visit(server.url, model="lowercased")
    box(page, "text").fill("\n".join([HOSTILE, *map(str, range(20))]))
    answer = send(page)
    assert answer.locator(".name").first.text_content() == HOSTILE
    expect(answer).to_contain_text("the first 12 of 21 texts")
    assert answer.locator("img").count() == 0
    # `fill` would make an edit of each line.
    box(page, "text").evaluate("(it, text) => (it.value = text)", "a\n" * 2049)
    expect(send(page).get_by_role("alert")).to_contain_text("2048")


@pytest.mark.slow
def test_the_snippets_use_each_apis_own_client(server, visit, tmp_path):
    def run(model, client):
        page = visit(server.url, f"/#/models/{model}/1")
        if model == "talker":
            box(page, "Message").fill(HOSTILE)
        else:
            box(page, "text").fill(f"{TEXTS[0]}\n{HOSTILE}")
        expect(page.locator(".snippet pre")).to_contain_text(re.compile(f"{model}(@|%40)1"))
        by_curl, by_python = run_snippets(page, tmp_path)
        expect(page.locator(".snippet pre")).to_contain_text(client)
        return by_curl, by_python

    by_curl, by_python = run("lowercased", "client.embeddings.create")
    first, second = (np.array(it["embedding"]) for it in json.loads(by_curl)["data"])
    np.testing.assert_allclose(first, expected("lowercased")[0], atol=1e-4)
    cosine = first @ second / np.linalg.norm(first) / np.linalg.norm(second)
    assert float(re.findall(r"-?[\d.]+", by_python)[1]) == pytest.approx(cosine, abs=1e-5)

    by_curl, by_python = run("bert-reranker", "cohere.ClientV2")
    results = json.loads(by_curl)["results"]
    assert by_python.splitlines() == [f"{it['index']} {it['relevance_score']}" for it in results]

    by_curl, by_python = run("bert-classifier", "client.text_classification")
    rows = [{it["label"]: it["score"] for it in row} for row in json.loads(by_curl)]
    assert [ast.literal_eval(line) for line in by_python.splitlines()] == rows

    by_curl, by_python = run("talker", "client.chat.completions.create")
    assert by_curl.endswith("data: [DONE]\n\n")
    assert by_python == f" {REPLY}"


def say(page, text):
    """Sends a message, and gives its turn."""
    box(page, "Message").fill(text)
    box(page, "Message").press("Enter")
    turn = page.locator(".turn").last
    expect(turn.locator(".question")).to_have_text(text)
    return turn


def sent(engine):
    return [(it["role"], it["content"]) for it in engine.last_request()["messages"]]


@in_both_browsers
def test_a_chat_streams_stops_and_shows_a_failure(server, visit, engine):
    page = visit(server.url, model="talker")
    turn = say(page, MARKUP)
    expect(turn).to_contain_text("First token in")
    expect(turn.locator(".reply")).to_have_text(REPLY)
    expect(page.locator(".snippet pre")).to_contain_text("curl -N ")
    history = [("user", MARKUP), ("assistant", f" {REPLY}")]

    left = len(engine.events("client left"))
    turn = say(page, "wait")
    expect(turn.locator(".reply")).to_have_text("one")
    assert sent(engine) == [*history, ("user", "wait")]
    page.get_by_role("button", name="Stop").click()
    expect(turn.locator(".ending")).to_have_text("Stopped")
    expect(box(page, "Message")).to_be_focused()
    engine.wait_for("client left", left + 1)
    history += [("user", "wait"), ("assistant", " one")]

    for text, reply, said in [
        ("fail", "one", "The reply failed partway.*cannot read"),
        ("stop short", "one", "The reply failed partway"),
        ("refuse", "", "The server answered 400.*too long"),
    ]:
        turn = say(page, text)
        expect(turn.get_by_role("alert")).to_contain_text(re.compile(said))
        expect(turn.locator(".reply")).to_have_text(reply)
        expect(box(page, "Message")).to_have_value(text)

    expect(say(page, "again")).to_contain_text("First token in")
    assert sent(engine) == [*history, ("user", "again")]
    expect(page.locator(".question")).to_have_text([MARKUP, "wait", "again"])


def test_a_chat_has_settings_and_is_kept_until_a_new_one(server, visit, engine):
    page = visit(server.url, model="talker")
    page.get_by_text("System prompt and settings").click()
    box(page, "System prompt").fill("Be brief.")
    box(page, "max_tokens").fill("two")
    expect(page.get_by_role("alert")).to_have_text("max_tokens: “two” is not a number.")
    box(page, "max_tokens").fill("2")
    expect(say(page, "hi")).to_contain_text("First token in")
    expect(say(page, "wait").locator(".reply")).to_have_text("one")
    box(page, "Message").fill("half a")
    box(page, "Message").press("Shift+Enter")

    page.get_by_role("link", name="lowercased").click()
    expect(box(page, "text")).to_be_visible()
    page.get_by_role("link", name="talker").click()
    expect(page.locator(".reply")).to_have_text(["one <b>two</b>", "one"])
    expect(page.locator(".ending").last).to_have_text("Stopped")
    expect(box(page, "Message")).to_have_value("half a\n")

    region(page, "Try it").get_by_role("button", name="New chat").click()
    expect(say(page, "anew")).to_contain_text("First token in")
    assert sent(engine) == [("system", "Be brief."), ("user", "anew")]
    assert engine.last_request()["max_tokens"] == 2
