"""Tasks that note when they begin, and wait for as long as a file of their name exists."""

import asyncio
import os
import time
from pathlib import Path

import bentoml

EVENTS = Path(os.environ["EVENTS"])


def begin(name):
    with EVENTS.open("a") as events:
        events.write(f"{name}\n")
    return EVENTS.with_name(f"hold-{name}")


def wait(name):
    hold = begin(name)
    while hold.exists():
        time.sleep(0.01)


@bentoml.service
class Jobs:
    @bentoml.task
    def work(self, name: str) -> str:
        wait(name)
        return f"did {name}"

    @bentoml.task
    def query(self, ctx: bentoml.Context) -> dict:
        given = {**ctx.request.query_params, "x-shop": ctx.request.headers.get("x-shop", "")}
        return {name: value[::-1] for name, value in given.items()}

    @bentoml.task
    def headers(self, ctx: bentoml.Context) -> dict:
        ctx.response.headers["set-cookie"] = "visit=hidden-answer"
        ctx.response.headers["x-oven"] = "hot"
        return {name: value[::-1] for name, value in ctx.request.headers.items()}

    @bentoml.task
    def crash(self) -> None:
        os._exit(1)

    @bentoml.task(batchable=True, max_batch_size=4)
    def lengths(self, names: list[str]) -> list[list[int]]:
        return [[len(name), len(names)] for name in names]

    @bentoml.task
    async def overlap(self, name: str) -> str:
        hold = begin(name)
        try:
            while hold.exists():
                await asyncio.sleep(0.01)
        except asyncio.CancelledError:
            begin(f"cancelled {name}")
            raise
        return f"did {name}"

    @bentoml.task
    async def file(self, ctx: bentoml.Context, size: int) -> Path:
        path = Path(ctx.temp_dir, "result.bin")
        with path.open("wb") as result:
            result.write(b"start")
            result.truncate(size)
        return path
