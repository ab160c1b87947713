"""The service that the soak calls through BentoML's API."""

import time
from collections.abc import Generator

import numpy as np

import infermux


@infermux.service(workers=1)
class Service:
    @infermux.api
    def relay(self, values: list[float]) -> list:
        return infermux.Model("add").infer(x=np.float32([values]))["y"][0].tolist()

    @infermux.api
    def count(self, ticket: int, steps: int) -> Generator[str, None, None]:
        for step in range(steps):
            time.sleep(0.002)
            yield f"{ticket} {step}\n"
        yield "end\n"
