"""Retakes docs/operate/console.png.

Run `PYTHONPATH=.:tests python -m console.screenshot`, with `INFERMUX_BIN` set.
The page uses the system's fonts; the picture has Debian's fonts-inter and fonts-jetbrains-mono.
"""

import io
import json
import subprocess

from PIL import Image

from console import browser
from harness import ROOT, Server, binary

EXAMPLES = ROOT / "examples"
TARGETS = [EXAMPLES / "digits/models", EXAMPLES / "digit_stream/models"]
#: Connections and seconds.
LOAD = [(1, 5), (8, 6), (48, 8), (24, 8)]

with Server("serve", *TARGETS) as server, browser.chromium() as chromium:
    page = browser.new_page(chromium, viewport={"width": 1360, "height": 1080}, device_scale_factor=1.25)
    page.goto(server.url + "/#/models/digits")
    pixels = json.loads((EXAMPLES / "digits/request.json").read_text())["inputs"][0]["data"]
    page.get_by_role("textbox").fill(", ".join(map(str, pixels)))
    browser.send(page)
    page.mouse.move(0, 0)
    for connections, seconds in LOAD:
        flags = [f"--url={server.url}", f"--connections={connections}", f"--duration={seconds}"]
        with subprocess.Popen([binary(), "bench", "digits", *flags], stdout=subprocess.DEVNULL):
            page.wait_for_timeout((seconds - 1) * 1000)
            picture = page.screenshot()
    Image.open(io.BytesIO(picture)).convert("RGB").save(ROOT / "docs/operate/console.png", optimize=True)
