"""Compares our outcome with Triton's, allowing only what `docs/reference/compatibility.md` lists."""

import copy

# Clients match on these, so where Triton says one, so must we.
FRAGMENTS = [
    "Request for unknown model",
    "is not found",
    "missing required input(s)",
    "unexpected inference input",
    "already exists in request",
    "unexpected inference output",
    "data-type is 'INT64', but model",
    "invalid datatype",
    "unexpected shape for input",
    "batch-size must be <= 8",
    "batch size does not match other inputs",
    "input byte size mismatch",
    "doesn't support models with decoupled transaction policy",
    "must specify the START flag",
    "must specify a non-zero or non-empty correlation ID",
    "Unable to find",
    "already in manager",
    "as asked",
]
# Pairs of Triton's words and ours, where ours are nearer to the cause.
REWORDED = [
    ("missing required input(s) ]", "unexpected inference input"),
    (",-4]", "a dimension cannot be -4"),
    ("input byte size mismatch", "Shape does not match"),
    ("'raw_input'", "Inference-Header-Content-Length must be"),
]


def _answers(outcome):
    bodies = outcome.body if isinstance(outcome.body, list) else [outcome.body]
    return [body for body in bodies if isinstance(body, dict)]


def _pairs(ours, theirs):
    return zip(_answers(ours), _answers(theirs), strict=False)


def _generated_id(ours, theirs):
    for our_answer, their_answer in _pairs(ours, theirs):
        if "id" not in their_answer:
            our_answer.pop("id", None)


def _version_in_last_mark(ours, theirs):
    for our_answer, their_answer in _pairs(ours, theirs):
        if their_answer.keys() == {"model_name", "id", "parameters"}:
            our_answer.pop("model_version", None)


def _ensemble(ours, theirs):
    for answer in (*_answers(ours), *_answers(theirs)):
        if answer.get("model_name") == "chain":
            outputs = answer.get("outputs", [])
            for output, content in zip(outputs, answer.pop("raw_output_contents", []), strict=False):
                output["raw"] = content
            outputs.sort(key=lambda output: output["name"])
            parameters = answer.get("parameters", {})
            answer["parameters"] = {k: v for k, v in parameters.items() if not k.startswith("sequence_")}


def _newer_field(ours, _):
    for answer in _answers(ours):
        answer.get("ensemble_scheduling", {}).pop("max_inflight_requests", None)


def _reworded(ours, theirs):
    if any(their_words in theirs.error and our_words in ours.error for their_words, our_words in REWORDED):
        theirs.error = ""


def _we_give(our_statuses, their_words, their_statuses):
    def allow(ours, theirs):
        if ours.status in our_statuses and theirs.status in their_statuses and their_words in theirs.error:
            vars(theirs).update(vars(ours))

    return allow


# The start of a row in that page, and a function that removes the difference that the row describes.
ALLOWED = {
    "A request has no `id`": _generated_id,
    "A request is malformed": _we_give([400], "parse", [500]),
    "`id` is `null`": _we_give([200], "Unable to parse 'id'", [500]),
    "FP16 or BF16 in JSON": _we_give([200], "FP16 data via JSON", [400]),
    "`classification` is 0": _we_give(["OK"], "'classification'", ["INVALID_ARGUMENT", "error_message"]),
    "A model fails a `generate` request": _we_give([404], "as asked", [400]),
    "An ensemble's answer": _ensemble,
    "An ensemble's `/config`": _newer_field,
    "A stream's empty last message": _version_in_last_mark,
    "An extra input": _reworded,
}


def difference(ours, theirs):
    """What differs, or None."""
    ours, theirs = copy.deepcopy((ours, theirs))
    for allow in ALLOWED.values():
        allow(ours, theirs)
    if ours != theirs or any(words in theirs.error and words not in ours.error for words in FRAGMENTS):
        return f"\n  ours:   {str(ours)[:2500]}\n  Triton: {str(theirs)[:2500]}"
    return None
