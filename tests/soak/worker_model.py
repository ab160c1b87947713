"""A `model.py` whose `x` is a ticket, a time in milliseconds and a count. It notes each ticket run."""

import json
import os
import time

import numpy as np

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        self.streams = pb_utils.using_decoupled_model_transaction_policy(json.loads(args["model_config"]))
        self.ledger = os.open(os.environ["SOAK_LEDGER"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def execute(self, requests):
        answers = [self.run(request) for request in requests]
        return None if self.streams else answers

    def run(self, request):
        ticket, milliseconds, count = (
            pb_utils.get_input_tensor_by_name(request, "x").as_numpy().ravel().tolist()
        )
        os.write(self.ledger, b"%d\n" % ticket)

        def answer(step):
            time.sleep(milliseconds / 1000)
            return pb_utils.InferenceResponse([pb_utils.Tensor("y", np.int32([[ticket, step]]))])

        if not self.streams:
            return answer(0)
        sender = request.get_response_sender()
        for step in range(count):
            if not sender.is_cancelled():
                sender.send(answer(step))
        return sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
