"""A service that answers with any status, and keeps metrics of its own."""

import os
import time
from collections.abc import Generator

import bentoml
import prometheus_client
from bentoml.exceptions import InvalidArgument
from starlette.middleware.base import BaseHTTPMiddleware

CALLS = prometheus_client.Counter("own_calls", "Calls.")
SIZES = prometheus_client.Histogram("own_sizes", "Sizes.", buckets=[1])
prometheus_client.Gauge("own_level", "Level.").set(7)
prometheus_client.Gauge("own_share", "Share.", multiprocess_mode="livesum").set(1)
for mode in ("min", "livemax"):
    prometheus_client.Gauge(f"own_{mode}", "Process.", multiprocess_mode=mode).set(os.getpid())
LATEST = prometheus_client.Gauge("own_latest", "Status.", ["api"], multiprocess_mode="mostrecent")
LATEST.labels("answer").set(1000)


class Apis:
    def __is_ready__(self):
        return True

    @bentoml.api
    def answer(self, status: int) -> int:
        if status == 400:
            raise InvalidArgument("no")
        if status == 500:
            raise ValueError("no")
        if status == 504:
            time.sleep(1.5)
        CALLS.inc()
        LATEST.labels("answer").set(status)
        SIZES.observe(1)
        return os.getpid()

    @bentoml.api
    def words(self, breaks: bool) -> Generator[str, None, None]:
        yield "one"
        if breaks:
            raise ValueError("no")


@bentoml.service(traffic={"timeout": 1})
class Plain(Apis):
    pass


@bentoml.service(workers=2)
class Pair(Apis):
    pass


@bentoml.service
class Wrapped(Apis):
    pass


# It sends every answer as a stream of a declared length.
Wrapped.add_asgi_middleware(BaseHTTPMiddleware, dispatch=lambda request, forward: forward(request))
