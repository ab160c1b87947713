"""WebSocket routes in a mounted application, behind middleware."""

import asyncio
import os

import bentoml
from fastapi import FastAPI, WebSocket, WebSocketDisconnect
from fastapi.responses import PlainTextResponse

app = FastAPI()


def note(event):
    with open(os.environ["EVENTS"], "a") as events:
        print(event, file=events)


@app.websocket("/private")
async def private(socket: WebSocket):
    await socket.send_denial_response(PlainTextResponse("members only", 402))


@app.websocket("/flood")
async def flood(socket: WebSocket):
    await socket.accept()
    try:
        while True:
            await socket.send_bytes(bytes(1 << 16))
    finally:
        note("flood ended")


class Banning:
    def __init__(self, app):
        self.app = app

    async def __call__(self, scope, receive, send):
        if (b"x-user", b"banned") in scope["headers"]:
            return await send({"type": "websocket.close"})
        await self.app(scope, receive, send)


@bentoml.service(workers=int(os.environ.get("WORKERS", 1)), traffic={"timeout": 3, "max_concurrency": 50})
@bentoml.asgi_app(app, path="/app")
class Talking:
    @bentoml.api
    def shout(self, text: str) -> str:
        return text.upper()

    @app.websocket("/chat/{room}")
    async def chat(self, socket: WebSocket, room: str):
        await socket.accept(subprotocol=next(iter(socket.scope["subprotocols"]), None))
        try:
            while True:
                message = await socket.receive()
                if message["type"] == "websocket.disconnect":
                    raise WebSocketDisconnect(message["code"], message["reason"])
                if (text := message.get("text")) is None:
                    await socket.send_bytes(message["bytes"])
                elif text == "bye":
                    return await socket.close(4001, "as you wish")
                elif text == "raise":
                    raise ValueError("secret detail")
                elif text == "die":
                    os._exit(1)
                else:
                    if text == "slow":
                        await socket.send_text("working")
                        await asyncio.sleep(1)
                    await socket.send_text(f"{room} {os.getpid()} {await self.to_async.shout(text)}")
        except WebSocketDisconnect as left:
            note(f"{room} left {left.code} {left.reason}".strip())


Talking.add_asgi_middleware(Banning)
