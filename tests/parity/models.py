"""One repository of Python models, which the real Triton and infermux both serve unchanged."""

import textwrap

import numpy as np

DATATYPES = {
    "BOOL": np.bool_,
    **{
        f"{sign}INT{bits}": np.dtype(f"{sign}int{bits}".lower()).type
        for sign in ("", "U")
        for bits in (8, 16, 32, 64)
    },
    **{f"FP{bits}": np.dtype(f"float{bits}").type for bits in (16, 32, 64)},
    "BYTES": np.object_,
}

PRELUDE = """
import json

import numpy as np
import triton_python_backend_utils as pb


def answer(**arrays):
    return pb.InferenceResponse([pb.Tensor(name, np.asarray(array)) for name, array in arrays.items()])


class TritonPythonModel:
    def initialize(self, args):
        self.args, self.totals = args, {}

    def execute(self, requests):
        inputs = [{tensor.name(): tensor.as_numpy() for tensor in request.inputs()} for request in requests]
        responses = [self.one(request, **arrays) for request, arrays in zip(requests, inputs)]
        return None if responses[0] is None else responses

    def one(self, request, **inputs):
"""


def tensor(side, name, datatype, dims, more=""):
    datatype = datatype.replace("BYTES", "STRING")
    return f'{side} {{ name: "{name}" data_type: TYPE_{datatype} dims: {dims} {more} }}\n'


def control(name, kind, spelling):
    return f'control_input {{ name: "{name}" control {{ kind: CONTROL_SEQUENCE_{kind} {spelling} }} }}\n'


def step(inputs, outputs):
    maps = [f'input_map {{ key: "{key}" value: "{value}" }}' for key, value in inputs.items()]
    maps += [f'output_map {{ key: "{key}" value: "{value}" }}' for key, value in outputs.items()]
    return f'step {{ model_name: "add_sub" model_version: -1 {" ".join(maps)} }}\n'


PAIR = "max_batch_size: 8\n" + tensor("input", "a", "FP32", [4]) + tensor("input", "b", "FP32", [4])
CONTROLS = (
    control("start", "START", "int32_false_true: [0, 1]")
    + control("end", "END", "fp32_false_true: [0, 1]")
    + control("ready", "READY", "bool_false_true: [false, true]")
    + control("id", "CORRID", "data_type: TYPE_UINT64")
)

# For each model, its configuration and the body of `one`.
MODELS = {
    "echo": (
        "".join(
            tensor("input", f"in_{name}", name, [-1, -1], "optional: true")
            + tensor("output", f"out_{name}", name, [-1, -1])
            for name in DATATYPES
        ),
        'return answer(**{name.replace("in_", "out_"): inputs[name] for name in sorted(inputs)})',
    ),
    "add_sub": (
        PAIR
        + tensor("output", "sum", "FP32", [4], 'label_filename: "labels.txt"')
        + tensor("output", "difference", "FP32", [4])
        + "dynamic_batching { priority_levels: 2 default_priority_level: 2 } version_policy { all {} }",
        """
        a, b = inputs["a"], inputs["b"] * int(self.args["model_version"])
        return answer(sum=a + b, difference=a - b)
        """,
    ),
    "reshaped": (
        "max_batch_size: 4\n"
        + tensor("input", "x", "INT32", [2, 3], "reshape { shape: [6] }")
        + tensor("output", "sums", "INT32", [3, 2], "reshape { shape: [6] }")
        + tensor("output", "rank", "INT32", [1], "reshape { shape: [] }"),
        """
        x = inputs["x"]
        return answer(sums=x.cumsum(-1, np.int32), rank=np.full(len(x), x.ndim, np.int32))
        """,
    ),
    "witness": (
        tensor("input", "text", "BYTES", [1]) + tensor("output", "seen", "BYTES", [1]),
        """
        text = inputs["text"][0].decode()
        if text.isupper():
            return pb.InferenceResponse(error=pb.TritonError("as asked", getattr(pb.TritonError, text)))
        seen = [text, json.loads(request.parameters()), sorted(request.requested_output_names())]
        return answer(seen=np.array([json.dumps(seen, sort_keys=True)], object))
        """,
    ),
    "total": (
        "max_batch_size: 8\n"
        + tensor("input", "x", "INT32", [1])
        + tensor("output", "total", "INT32", [1])
        + tensor("output", "signals", "FP64", [-1])
        + f"""sequence_batching {{
            max_sequence_idle_microseconds: 600000000 oldest {{ max_candidate_sequences: 64 }} {CONTROLS}
        }}""",
        """
        key = request.correlation_id()
        self.totals[key] = inputs["x"] + (0 if inputs["start"].item() else self.totals[key])
        signals = [inputs[name].item() for name in ("start", "end", "ready", "id")]
        return answer(total=self.totals[key], signals=[[*signals, request.flags(), *inputs["start"].shape]])
        """,
    ),
    "count": (
        tensor("input", "n", "INT32", [1])
        + tensor("output", "i", "INT32", [1])
        + "model_transaction_policy { decoupled: true }",
        """
        sender = request.get_response_sender()
        for i in range(inputs["n"].item()):
            sender.send(answer(i=np.array([i], np.int32)))
        sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
        """,
    ),
}
CHAIN = (
    f'platform: "ensemble"\n{PAIR}'
    + tensor("output", "sum", "FP32", [4])
    + tensor("output", "difference", "FP32", [4])
    + "ensemble_scheduling {\n"
    + step({"a": "a", "b": "b"}, {"sum": "s", "difference": "d"})
    + step({"a": "s", "b": "d"}, {"sum": "sum"})
    + step({"a": "d", "b": "a"}, {"difference": "difference"})
    + "}"
)
NAMES = [*MODELS, "chain"]


def write(repository):
    for name, (config, body) in MODELS.items():
        code = PRELUDE + textwrap.indent(textwrap.dedent(body), " " * 8)
        for version in (1, 2) if name == "add_sub" else (1,):
            repository.add(name, code, f'backend: "python"\n{config}', version=version)
    (repository / "add_sub/labels.txt").write_text("ant\nbee\ncat\n")
    repository.add("chain", None, CHAIN)
    return repository
