"""Services that are another server, on the port that `PORT` names."""

import os
import sys

import bentoml

COMMAND = [sys.executable, "command_server.py", "$PORT"]
HTTP = {"proxy_port": int(os.environ["PORT"])}


@bentoml.service(http=HTTP, workers=2)
class Hooked:
    def __command__(self):
        return COMMAND

    @bentoml.api
    async def ask(self, ctx: bentoml.Context) -> str:
        return (await ctx.state["client"].get("/inside")).json()["line"]


def plain(name, cmd=COMMAND, **config):
    return bentoml.Service(name, cmd=cmd, config={"http": HTTP, **config})


Plain = plain("Plain")
Unhealthy = plain("Unhealthy", endpoints={"livez": "/absent"})
Missing = plain("Missing", ["no-such-program"])
Failing = plain("Failing", [sys.executable, "-c", "exit(3)"])
Unset = plain("Unset", ["echo", "$UNSET_VARIABLE"])
