"""An old-style service with a model from BentoML's store, and a runner of its own."""

import asyncio
import time

import bentoml
from bentoml.io import JSON, NumpyNdarray


class Adder(bentoml.Runnable):
    SUPPORTED_RESOURCES = ("cpu",)
    SUPPORTS_CPU_MULTI_THREADING = False

    @bentoml.Runnable.method(batchable=True)
    def add(self, left, right):
        time.sleep(0.02)
        return [[a + b, len(left)] for a, b in zip(left, right, strict=True)]


iris = bentoml.sklearn.get("iris:latest").to_runner()
adder = bentoml.Runner(Adder, name="adder", max_batch_size=4)
svc = bentoml.Service("stored", runners=[iris, adder])


@svc.api(input=NumpyNdarray(), output=NumpyNdarray())
def classify(flowers):
    return iris.predict.run(flowers)


@svc.api(input=JSON(), output=JSON())
async def add(numbers):
    return await asyncio.gather(*(adder.add.async_run([number], [10]) for number in numbers))
