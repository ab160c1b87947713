"""A `model.py` that echoes `x`, says how each request was batched, and can be held mid-batch."""

import json
import time
from pathlib import Path

import numpy as np

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        self.instance, self.executions = args["model_instance_name"], 0

    def execute(self, requests):
        self.executions += 1
        batch = [{each.name(): each.as_numpy().tolist() for each in one.inputs()} for one in requests]
        for request in requests:
            if gate := json.loads(request.parameters() or "{}").get("gate"):
                Path(f"{gate}.reached").touch()
                while Path(gate).exists():
                    time.sleep(0.002)
        seen = {"instance": self.instance, "execution": self.executions, "batch": batch}
        report = json.dumps(seen, default=bytes.decode)
        return [self.answer(request, report) for request in requests]

    def answer(self, request, report):
        x = pb_utils.get_input_tensor_by_name(request, "x").as_numpy()
        if (x < 0).any():
            return pb_utils.InferenceResponse(error=pb_utils.TritonError("x is negative"))
        reports = np.full((len(x), 1), report, dtype=object)
        return pb_utils.InferenceResponse([pb_utils.Tensor("y", x), pb_utils.Tensor("report", reports)])
