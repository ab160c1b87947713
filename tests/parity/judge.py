"""Compares our outcome with Triton's, allowing only what `docs/compatibility.md` lists."""

import copy

# Each is the start of a row in that page, which a test checks.
ALLOWED = {
    "id": "A request has no `id`",
    "malformed": "A request is malformed",
    "fp16": "FP16 or BF16 in JSON",
    "ensemble": "An ensemble's answer",
}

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


def _answers(outcome):
    bodies = outcome.body if isinstance(outcome.body, list) else [outcome.body]
    return [body for body in bodies if isinstance(body, dict)]


def difference(ours, theirs):
    """What differs, or None."""
    ours, theirs = copy.deepcopy((ours, theirs))
    if "FP16 data via JSON" in theirs.error and ours.status == 200:  # fp16
        return None
    if theirs.status == 500 and ours.status == 400 and "parse" in theirs.error:  # malformed
        return None
    for our_answer, their_answer in zip(_answers(ours), _answers(theirs), strict=False):
        if "id" not in their_answer:  # id
            our_answer.pop("id", None)
        if their_answer.get("model_name") == "chain":  # ensemble
            kept = {
                k: v for k, v in their_answer.pop("parameters", {}).items() if not k.startswith("sequence_")
            }
            their_answer.update({"parameters": kept} if kept else {})
        for answer in (our_answer, their_answer):
            _sort_outputs(answer)
    if ours != theirs or any(words in theirs.error and words not in ours.error for words in FRAGMENTS):
        return f"\n  ours:   {str(ours)[:1500]}\n  Triton: {str(theirs)[:1500]}"
    return None


def _sort_outputs(answer):
    """Clients find outputs by name, and Triton's own order varies from run to run in an ensemble."""
    if answer.get("model_name") == "chain":
        for output, content in zip(
            answer.get("outputs", []), answer.pop("raw_output_contents", []), strict=False
        ):
            output["raw"] = content
        answer.get("outputs", []).sort(key=lambda output: output["name"])
