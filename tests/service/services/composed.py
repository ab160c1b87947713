"""A service with a dependency, mounted applications of both kinds, and a loop of its own."""

import asyncio

import bentoml
from fastapi import FastAPI, Request
from starlette.background import BackgroundTask

app = FastAPI()


@app.get("/link")
def link(request: Request):
    return request.url_for("link").path


def wsgi(environ, start_response):
    start_response("200 OK", [("content-type", "text/plain")])
    return [f"{environ['SCRIPT_NAME']} {environ['PATH_INFO']} ".encode(), environ["wsgi.input"].read()]


@bentoml.service(workers=3, threads=2, traffic={"timeout": 5})
class Inner:
    @bentoml.api
    def session(self, ctx: bentoml.Context) -> str:
        ctx.response.status_code = 202
        ctx.response.set_cookie("internal", "secret")
        return "done"


@bentoml.service
@bentoml.asgi_app(app, path="/app")
class Composed:
    inner = bentoml.depends(Inner)

    def __init__(self):
        self.notes = []
        self.refresher = asyncio.create_task(self.refresh())

    async def refresh(self):
        self.notes.append("refreshed")

    @bentoml.api
    def call(self) -> str:
        return self.inner.session()

    @bentoml.api
    def later(self, ctx: bentoml.Context) -> str:
        ctx.response.background = BackgroundTask(self.notes.append, "later")
        return "soon"

    @bentoml.api
    def ready(self) -> bool:
        return self.inner.to_sync.is_ready(5)

    @bentoml.api
    def noted(self) -> list[str]:
        return self.notes


Composed.mount_wsgi_app(wsgi, path="/old")
