"""Drives headless Chromium through its DevTools pipe."""

import base64
import json
import os
import select
import subprocess

from support import tools
from support.run import WAIT_LIMIT

FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--disable-dev-shm-usage"),
    *("--hide-scrollbars", "--disable-lcd-text"),
    *("--host-resolver-rules=MAP * ~NOTFOUND , EXCLUDE 127.0.0.1", "--remote-debugging-pipe"),
]
KEY_CODES = {"ArrowDown": 40, "ArrowRight": 39, "Tab": 9, "End": 35, "Enter": 13, "/": 191}


def find():
    return os.environ.get("GPU_TEST_CHROMIUM") or tools.on_path("chromium")


class Browser:
    def __init__(self, program, profile):
        # Chromium refuses to start its sandbox as root.
        root = ["--no-sandbox"] if os.geteuid() == 0 else []
        words = [program, *FLAGS, *root, f"--user-data-dir={profile}", "about:blank"]
        # Chromium reads from descriptor 3 and writes to 4.
        shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 0</dev/null 1>&2', "sh"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([*shell, *words], **pipes)
        self.unread = b""
        self.events = []
        self.calls = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process:
            # Chromium exits when its pipe closes.
            self.process.stdin.close()
            try:
                self.process.wait(WAIT_LIMIT)
            finally:
                self.process.kill()

    def call(self, method, session=None, **params):
        self.calls += 1
        message = {"id": self.calls, "method": method, "params": params}
        if session:
            message["sessionId"] = session
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while (answer := self.receive()).get("id") != self.calls:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.process.stdout], [], [], WAIT_LIMIT)[0], "Chromium hangs"
            chunk = os.read(self.process.stdout.fileno(), 1 << 20)
            assert chunk, "Chromium has ended"
            self.unread += chunk
        text, _, self.unread = self.unread.partition(b"\0")
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message


class Page:
    def __init__(
        self, browser, path, width=1280, height=900, scheme="light", scripts=True, fragment=""
    ):
        self.browser = browser
        self.url = path.as_uri()
        self.target = browser.call("Target.createTarget", url="about:blank")["targetId"]
        attached = browser.call("Target.attachToTarget", targetId=self.target, flatten=True)
        self.session = attached["sessionId"]
        for domain in ("Page", "Network", "Runtime", "Log"):
            self.call(f"{domain}.enable")
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        self.call("Emulation.setScriptExecutionDisabled", value=not scripts)
        self.prefer(scheme)
        self.call("Page.setLifecycleEventsEnabled", enabled=True)
        loaded = {
            "name": "load",
            "loaderId": self.call("Page.navigate", url=self.url + fragment)["loaderId"],
        }
        while not any(
            loaded.items() <= event.items() for event in self.events("Page.lifecycleEvent")
        ):
            browser.receive()

    def call(self, method, **params):
        return self.browser.call(method, self.session, **params)

    def close(self):
        self.browser.call("Target.closeTarget", targetId=self.target)

    def events(self, method):
        ours = (event for event in self.browser.events if event.get("sessionId") == self.session)
        return [event["params"] for event in ours if event["method"] == method]

    @property
    def requests(self):
        return [event["request"]["url"] for event in self.events("Network.requestWillBeSent")]

    @property
    def errors(self):
        """The exceptions of the page's script, and what the content security policy refused."""
        entries = [event["entry"] for event in self.events("Log.entryAdded")]
        errors = [entry for entry in entries if entry["level"] == "error"]
        return self.events("Runtime.exceptionThrown") + errors

    def evaluate(self, expression):
        options = {"returnByValue": True, "awaitPromise": True}
        answer = self.call("Runtime.evaluate", expression=expression, **options)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, expression):
        """Evaluates `expression` for each match of `selector`, which it can name as `element`."""
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{found}.map((element) => {expression})")

    def texts(self, selector):
        return self.each(selector, "element.textContent")

    def wait_for_frame(self):
        self.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")

    def click(self, selector):
        assert self.each(selector, "element.click()"), f"nothing is {selector}"
        self.wait_for_frame()

    def press(self, key):
        for kind in ("keyDown", "keyUp"):
            code = KEY_CODES[key]
            self.call("Input.dispatchKeyEvent", type=kind, key=key, windowsVirtualKeyCode=code)
        self.wait_for_frame()

    def type(self, text):
        self.call("Input.insertText", text=text)

    def prefer(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("Emulation.setEmulatedMedia", features=features)

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])
