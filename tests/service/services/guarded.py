"""A service behind middleware, under a prefix, that takes two requests at a time."""

import asyncio

import bentoml
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.responses import JSONResponse

ALIASES = {"/ping": "/v9/readyz", "/invocations": "/v9/who"}


class Keyed(BaseHTTPMiddleware):
    async def dispatch(self, request, call_next):
        if request.headers.get("x-key") != "open" and not request.url.path.endswith("z"):
            return JSONResponse({"error": "no key"}, status_code=401)
        request.scope["path"] = ALIASES.get(request.url.path, request.url.path)
        request.state.user = "cook"
        response = await call_next(request)
        response.headers["x-guard"] = "passed"
        return response


@bentoml.service(path_prefix="/v9", traffic={"max_concurrency": 2}, metrics={"namespace": "guarded"})
class Guarded:
    def __init__(self):
        self.runs = 0
        self.open = None

    @bentoml.api
    def who(self, ctx: bentoml.Context, suffix: str = "") -> str:
        return f"{ctx.request.state.user}{suffix} {self.runs}"

    @bentoml.api
    async def hold(self, seconds: float):
        yield "held"
        await asyncio.sleep(seconds)

    @bentoml.task
    def run(self) -> int:
        self.runs += 1
        return self.runs


Guarded.add_asgi_middleware(Keyed)
