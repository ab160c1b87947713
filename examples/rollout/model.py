"""Prices a flat by its area. `demo.py` makes each new version by changing one of these constants."""

import time

import triton_python_backend_utils as pb_utils

PRICE_PER_SQUARE_METRE = 4000
SECONDS_OF_WORK = 0
LARGEST_AREA = 1000


class TritonPythonModel:
    def execute(self, requests: list) -> list:
        return [self.price(request) for request in requests]

    def price(self, request: pb_utils.InferenceRequest) -> pb_utils.InferenceResponse:
        area = pb_utils.get_input_tensor_by_name(request, "area").as_numpy()
        if area[0] > LARGEST_AREA:
            return pb_utils.InferenceResponse(error=pb_utils.TritonError("the area is not in the table"))
        time.sleep(SECONDS_OF_WORK)
        return pb_utils.InferenceResponse([pb_utils.Tensor("price", area * PRICE_PER_SQUARE_METRE)])
