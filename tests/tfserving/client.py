"""The official `tensorflow-serving-api` client, without the seconds that TensorFlow takes to import.

The client needs only TensorFlow's generated messages, so the package's own `__init__` is not run.
"""

import importlib.util
import sys

import grpc

_is_borrowed = "tensorflow" not in sys.modules
if _is_borrowed:
    sys.modules["tensorflow"] = importlib.util.module_from_spec(importlib.util.find_spec("tensorflow"))
try:
    from tensorflow.core.framework.tensor_pb2 import TensorProto
    from tensorflow.core.protobuf import saved_model_pb2
    from tensorflow_serving.apis import (
        get_model_metadata_pb2,
        model_service_pb2,
        model_service_pb2_grpc,
        prediction_log_pb2,
        prediction_service_pb2,
        prediction_service_pb2_grpc,
    )
    from tensorflow_serving.apis.classification_pb2 import ClassificationRequest
    from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusRequest
    from tensorflow_serving.apis.inference_pb2 import MultiInferenceRequest
    from tensorflow_serving.apis.model_management_pb2 import ReloadConfigRequest
    from tensorflow_serving.apis.predict_pb2 import PredictRequest
    from tensorflow_serving.apis.regression_pb2 import RegressionRequest
    from tensorflow_serving.config import platform_config_pb2
finally:
    if _is_borrowed:
        for name in [name for name in sys.modules if name.split(".")[0] == "tensorflow"]:
            del sys.modules[name]

__all__ = [
    "ClassificationRequest",
    "Client",
    "MultiInferenceRequest",
    "RegressionRequest",
    "ReloadConfigRequest",
    "TensorProto",
    "get_model_metadata_pb2",
    "refusal",
    "saved_model_pb2",
    "tensor",
]
PROTOS = [model_service_pb2, platform_config_pb2, prediction_log_pb2, prediction_service_pb2, saved_model_pb2]
OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]


def tensor(dtype, shape, **values):
    dims = [{"size": size} for size in shape]
    return TensorProto(dtype=f"DT_{dtype}", tensor_shape={"dim": dims}, **values)


def refusal(call, *args, **options):
    """The name of the status, and the message, that `call` fails with."""
    try:
        answer = call(*args, **options)
    except grpc.RpcError as error:
        return error.code().name, error.details()
    raise AssertionError(f"the call succeeded: {answer}")


class Client:
    def __init__(self, address, credentials=None):
        self.channel = (
            grpc.secure_channel(address, credentials, OPTIONS)
            if credentials
            else grpc.insecure_channel(address, OPTIONS)
        )
        self.prediction = prediction_service_pb2_grpc.PredictionServiceStub(self.channel)
        self.models = model_service_pb2_grpc.ModelServiceStub(self.channel)

    def predict(self, name, inputs, *, output_filter=(), timeout=30, **spec):
        request = PredictRequest(
            model_spec={"name": name, **spec}, inputs=inputs, output_filter=output_filter
        )
        return self.prediction.Predict(request, timeout)

    def status(self, name, **spec):
        request = GetModelStatusRequest(model_spec={"name": name, **spec})
        return self.models.GetModelStatus(request, 30).model_version_status
