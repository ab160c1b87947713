"""Batchable APIs that fail, change their arguments or use the context. Each is slow, so that calls queue."""

import asyncio
import contextvars
import os
import time
from pathlib import Path

import bentoml
import pydantic
from bentoml.exceptions import InvalidArgument

user = contextvars.ContextVar("user", default="nobody")


class Item(pydantic.BaseModel):
    number: int


def doubled(items):
    time.sleep(0.1)
    for item in items:
        item.number *= 2
    if (lowest := min(item.number for item in items)) < 0:
        raise InvalidArgument(f"{lowest} is negative")
    return [[item.number, len(items)] for item in items if item.number != 26]


@bentoml.service
class Inner:
    @bentoml.api(batchable=True)
    async def who(self, texts: list[str], ctx: bentoml.Context) -> list[str]:
        await asyncio.sleep(0.05)
        return [f"{ctx.request.headers['x-user']} {user.get()}"] * len(texts)

    @bentoml.api(batchable=True)
    def variable(self, texts: list[str]) -> list[list]:
        time.sleep(0.1)
        return [[user.get(), len(texts)]] * len(texts)

    @bentoml.api(batchable=True)
    def double(self, items: list[Item]) -> list[list[int]]:
        return doubled(items)


@bentoml.service
class Batched:
    inner = bentoml.depends(Inner)

    def __init__(self):
        self.runs = []

    @bentoml.api(batchable=True)
    def double(self, items: list[Item]) -> list[list[int]]:
        return doubled(items)

    @bentoml.api
    async def relay_double(self, items: list[Item]) -> list[list[int]]:
        return await self.inner.to_async.double(items)

    @bentoml.api(batchable=True)
    def greet(self, texts: list[str], ctx: bentoml.Context) -> list[str]:
        time.sleep(0.05)
        try:
            name = ctx.request.headers["x-user"]
        except Exception:
            return ["a guest"] * len(texts)
        ctx.response.set_cookie("user", name)
        ctx.response.status_code = 201
        return [name] * len(texts)

    @bentoml.api(batchable=True)
    async def nested_who(self, texts: list[str]) -> list[str]:
        return await self.inner.who(texts)

    @bentoml.api
    async def relay_who(self, texts: list[str], ctx: bentoml.Context) -> list[str]:
        user.set(ctx.request.headers["x-user"])
        return await self.inner.who(texts)

    @bentoml.api
    async def relay_variable(self, texts: list[str], ctx: bentoml.Context) -> list[list]:
        user.set(ctx.request.headers["x-user"])
        return await self.inner.to_async.variable(texts)

    @bentoml.api(batchable=True)
    def scratch(self, texts: list[str], ctx: bentoml.Context) -> list[list]:
        time.sleep(0.1)
        ctx.state["batches"] = ctx.state.get("batches", 0) + 1
        Path(ctx.temp_dir, "notes").write_text("")
        return [[os.fspath(ctx.temp_dir), len(texts)]] * len(texts)

    @bentoml.task(batchable=True)
    async def charge(self, amounts: list[int]) -> list[int]:
        self.runs += amounts
        await asyncio.sleep(0.1)
        if min(amounts) < 0:
            raise InvalidArgument("negative")
        return amounts

    @bentoml.api
    def charged(self) -> list[int]:
        return self.runs
