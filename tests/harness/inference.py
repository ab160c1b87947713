"""Inference through the official client, from a dict of arrays to a dict of arrays."""

from concurrent.futures import Future

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype


def tensors(inputs, protocol=tritonclient.grpc):
    def tensor(name, array):
        result = protocol.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype))
        result.set_data_from_numpy(array)
        return result

    return [tensor(name, np.asarray(array)) for name, array in inputs.items()]


def arrays(result):
    response = result.get_response()
    if isinstance(response, dict):
        return {output["name"]: result.as_numpy(output["name"]) for output in response["outputs"]}
    return {output.name: result.as_numpy(output.name) for output in response.outputs}


def infer(client, model, inputs, outputs=None, **options):
    """Works with the HTTP client and the gRPC one."""
    is_http = isinstance(client, tritonclient.http.InferenceServerClient)
    protocol = tritonclient.http if is_http else tritonclient.grpc
    wanted = outputs and [protocol.InferRequestedOutput(name) for name in outputs]
    return arrays(client.infer(model, tensors(inputs, protocol), outputs=wanted, **options))


def send(client, model, inputs, **options):
    """Starts a gRPC request, and returns a future of its outputs."""
    future = Future()

    def done(result, error):
        future.set_exception(error) if error else future.set_result(arrays(result))

    # Dropping the call would cancel it.
    future.call = client.async_infer(model, tensors(inputs), done, **options)
    return future


def refused(status, fragment):
    """Expects an error with this gRPC code's name or HTTP status, and `fragment` in its message."""
    return pytest.raises(
        InferenceServerException,
        check=lambda error: str(status) in error.status() and fragment in error.message(),
    )
