"""A `model.py` that counts down from `x`, giving one number each time its request is scheduled."""

import numpy as np

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args):
        self.remaining = {}

    def execute(self, requests):
        for request in requests:
            sequence = request.correlation_id()
            if request.flags() & pb_utils.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START:
                self.remaining[sequence] = pb_utils.get_input_tensor_by_name(request, "x").as_numpy().item()
            response = pb_utils.InferenceResponse(
                [pb_utils.Tensor("y", np.int32([[self.remaining[sequence]]]))]
            )
            self.remaining[sequence] -= 1
            if self.remaining[sequence]:
                request.set_release_flags(pb_utils.TRITONSERVER_REQUEST_RELEASE_RESCHEDULE)
                request.get_response_sender().send(response)
            else:
                request.get_response_sender().send(response, pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
