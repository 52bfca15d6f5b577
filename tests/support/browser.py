"""Headless Chromium, driven through a pipe by its DevTools protocol."""

import json
import os
import select
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.scripts import eventually

DESKTOP, PHONE = (1280, 720), (390, 664)  # the window, less the browser's own bars

_FLAGS = (
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-extensions",
    "--hide-scrollbars",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
# The middle of an element, if all of it is in the window and nothing lies over it.
_MIDDLE_IF_SEEN = """element => {
    const {left, right, top, bottom, width, height} = element.getBoundingClientRect();
    const middle = {x: (left + right) / 2, y: (top + bottom) / 2};
    const inside = left >= 0 && top >= -0.5 && right <= innerWidth && bottom <= innerHeight + 0.5;
    const uppermost = element.contains(document.elementFromPoint(middle.x, middle.y));
    return width && height && inside && uppermost ? middle : null;
}"""


def _element(selector):
    return f"document.querySelector({json.dumps(selector)})"


class Browser:
    """`problems` holds the page's errors, refusals and dialogs, and `requests` what it fetched."""

    def __init__(self, profile):
        flags = [*_FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
        # Chromium wants the pipes as descriptors 3 and 4.
        self._process = subprocess.Popen(
            ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null', "sh", *flags],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        self._unread, self._sent, self._session = b"", 0, {}
        self.problems, self.requests = [], []
        self._touch = False

    def __enter__(self):
        try:
            target = self.send("Target.createTarget", url="about:blank")["targetId"]
            self._session = self.send("Target.attachToTarget", targetId=target, flatten=True)
            for domain in ("Page", "Runtime", "Log", "Network"):
                self.send(f"{domain}.enable")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        with suppress(ProcessLookupError), self._process:
            os.killpg(self._process.pid, signal.SIGKILL)

    def send(self, method, **params):
        self._sent += 1
        number = self._sent
        message = {"id": number, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while (reply := self._receive()).get("id") != number:
            self._notice(reply.get("method"), reply.get("params"))
        assert "error" not in reply, reply
        return reply["result"]

    def open(self, address, width=1280, height=900):
        """Load a URL or a Path. At a phone's width, the screen is a touch screen."""
        self._touch = width <= PHONE[0]
        self.send("Emulation.setTouchEmulationEnabled", enabled=self._touch)
        self.resize(width, height)
        for url in ("about:blank", address.as_uri() if isinstance(address, Path) else address):
            self.problems, self.requests = [], []
            self.send("Page.navigate", url=url)
            eventually(lambda: self.evaluate("document.readyState") == "complete")

    def evaluate(self, script):
        answer = self.send(
            "Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def text(self, selector="body"):
        return self.evaluate(f"{_element(selector)}.innerText")

    def count(self, selector):
        return self.evaluate(f"document.querySelectorAll({json.dumps(selector)}).length")

    def seen(self, selector):
        """The text of an element that a person sees whole without scrolling, or else None."""
        return self.text(selector) if self._middle(selector) else None

    def scroll_to(self, selector):
        self.evaluate(f"{_element(selector)}.scrollIntoView({{block: 'center'}})")

    def point_at(self, selector):
        self.send("Input.dispatchMouseEvent", type="mouseMoved", **self._target(selector))

    def click(self, selector):
        """With the mouse, or on a touch screen with a finger."""
        point = self._target(selector)
        if self._touch:
            self.send("Input.dispatchTouchEvent", type="touchStart", touchPoints=[point])
            self.send("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])
            return
        for kind in ("mouseMoved", "mousePressed", "mouseReleased"):
            button = "none" if kind == "mouseMoved" else "left"
            self.send("Input.dispatchMouseEvent", type=kind, button=button, clickCount=1, **point)

    def type(self, selector, text):
        """Replace what is in a field."""
        self.evaluate(f"{_element(selector)}.focus(); {_element(selector)}.select()")
        self.send("Input.insertText", text=text)

    def press(self, key):
        for kind in ("keyDown", "keyUp"):
            self.send("Input.dispatchKeyEvent", type=kind, key=key)

    def resize(self, width, height=900):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.send("Emulation.setDeviceMetricsOverride", **size)

    def fits(self, width):
        """Whether the page needs no sideways scrolling at this width."""
        self.resize(width)
        return self.evaluate("document.documentElement.scrollWidth") <= width

    def _middle(self, selector):
        return self.evaluate(f"({_MIDDLE_IF_SEEN})({_element(selector)})")

    def _target(self, selector):
        point = self._middle(selector)
        assert point, f"{selector} is not in view"
        return point

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], 120)[0], "Chromium hangs"
            chunk = self._process.stdout.read(1 << 20)
            assert chunk, "Chromium has ended"
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)

    def _notice(self, event, details):
        if event == "Network.requestWillBeSent":
            self.requests.append(details["request"]["url"])
        elif event == "Log.entryAdded" and details["entry"]["level"] == "error":
            self.problems.append(details["entry"]["text"])
        elif event in ("Runtime.exceptionThrown", "Page.javascriptDialogOpening"):
            self.problems.append(details)


@pytest.fixture(scope="module")
def browser(require, tmp_path_factory):
    require(shutil.which("chromium"), "chromium")
    with Browser(tmp_path_factory.mktemp("chromium")) as started:
        yield started
