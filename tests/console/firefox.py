#!/usr/bin/env python3
"""Starts Firefox for Playwright, and relays WebDriver BiDi between the two.

Playwright sets the colour scheme of each new context with a command that Firefox ESR 153 does not have, and
fails without it. The profile is light already, so a request for light is answered here, and no other.
"""

import asyncio
import json
import os
import re
import sys

from websockets.asyncio.client import connect
from websockets.asyncio.server import serve

LISTENING = "WebDriver BiDi listening on "
UNLIMITED = {"max_size": None, "ping_interval": None, "compression": None}


def asks_for_light(command):
    is_media = command["method"] == "emulation.setMediaFeaturesOverride"
    return is_media and command["params"]["features"].get("prefers-color-scheme") in ("light", None)


async def relay(playwright, url):
    async def pass_answers():
        async for message in firefox:
            await playwright.send(message)

    async with connect(url + playwright.request.path, proxy=None, **UNLIMITED) as firefox:
        answers = asyncio.create_task(pass_answers())
        async for message in playwright:
            command = json.loads(message)
            if asks_for_light(command):
                await playwright.send(json.dumps({"type": "success", "id": command["id"], "result": {}}))
            else:
                await firefox.send(message)
        answers.cancel()


async def main():
    firefox = await asyncio.create_subprocess_exec(
        os.environ["FIREFOX"], *sys.argv[1:], stderr=asyncio.subprocess.PIPE
    )
    url = None
    async with serve(lambda playwright: relay(playwright, url), "127.0.0.1", 0, **UNLIMITED) as server:
        async for raw in firefox.stderr:
            line = raw.decode(errors="replace").rstrip()
            if found := re.search(f"{LISTENING}(.*)", line):
                url, line = found[1], f"{LISTENING}ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            print(line, file=sys.stderr, flush=True)
    return await firefox.wait()


sys.exit(asyncio.run(main()))
