"""Debian's headless Chromium, driven over its DevTools pipe, and a running `tdstore view`."""

import base64
import contextlib
import ctypes
import fcntl
import json
import os
import select
import signal
import socket
import struct
import subprocess
import tempfile
import time

PATIENCE = 60
FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--no-sandbox",  # which root cannot have
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-extensions",
    "--disable-breakpad",
    "--disable-features=MediaRouter,OptimizationHints,Translate,NetworkTimeServiceQuerying",
]
KEY_CODES = {" ": 32, "End": 35, "Home": 36, "ArrowLeft": 37, "ArrowRight": 39}


@contextlib.contextmanager
def viewer(path, *options):
    """Gives the page's address. The viewer must stay silent, and end quietly on a signal."""
    command = ["tdstore", "view", str(path), "--json", *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            yield json.loads(process.stdout.readline())["url"]
        finally:
            process.send_signal(signal.SIGTERM)
            complaints = process.communicate(timeout=PATIENCE)[1].decode()
            assert complaints == "", complaints
    assert process.returncode == -signal.SIGTERM


@contextlib.contextmanager
def loopback_only():
    """Moves this thread, and what it starts, to a network that has nothing but loopback.

    Whatever its flags say, Chromium looks for a route to a public IPv6 address. This raises
    PermissionError without root.
    """
    libc, clone_newnet = ctypes.CDLL(None, use_errno=True), 0x40000000
    set_interface_flags, is_up = 0x8914, 1
    with open("/proc/thread-self/ns/net") as home:
        if libc.unshare(clone_newnet) != 0:
            raise OSError(ctypes.get_errno(), "the browser needs root, for a network of its own")
        try:
            with socket.socket() as control:
                fcntl.ioctl(control, set_interface_flags, struct.pack("16sH22x", b"lo", is_up))
            yield
        finally:
            assert libc.setns(home.fileno(), clone_newnet) == 0


@contextlib.contextmanager
def chromium(width=1280, height=800):
    """Start the viewers inside this block, so that they are in the browser's network."""
    with loopback_only(), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = ["chromium", *FLAGS, f"--user-data-dir={profile}", "about:blank"]
        # It reads from descriptor 3 and writes to 4.
        with subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env={name: value for name, value in os.environ.items() if name != "LD_PRELOAD"},
        ) as process:
            try:
                yield Browser(process, width, height)
                process.stdin.close()  # which ends it
                process.wait(PATIENCE)
            finally:
                process.kill()


class Browser:
    def __init__(self, process, width, height):
        self._process = process
        self._unread, self._number, self._session = b"", 0, None
        self.errors = []  # exceptions in the page, and what its security policy refused
        self.requests = []
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        attached = self.call("Target.attachToTarget", targetId=target, flatten=True)
        self._session = attached["sessionId"]
        for domain in ("Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.resize(width, height)

    def call(self, method, **params):
        self._number += 1
        message = {"id": self._number, "method": method, "params": params}
        message |= {"sessionId": self._session} if self._session else {}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while (reply := self._receive()).get("id") != self._number:
            event = reply.get("params", {})
            if reply.get("method") == "Network.requestWillBeSent":
                self.requests.append(event["request"]["url"])
            elif "exceptionDetails" in event or event.get("entry", {}).get("source") == "security":
                self.errors.append(event)
        assert "error" not in reply, reply
        return reply["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], PATIENCE)[0], "Chromium hangs"
            more = self._process.stdout.read(1 << 20)
            assert more, "Chromium has ended"
            self._unread += more
        message, self._unread = self._unread.split(b"\0", 1)
        return json.loads(message)

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def theme(self, name):
        features = [{"name": "prefers-color-scheme", "value": name}]
        self.call("Emulation.setEmulatedMedia", features=features)

    def open(self, url):
        """As a new page, even if only the fragment differs."""
        self.call("Page.navigate", url="about:blank")
        if url:
            self.call("Page.navigate", url=url)

    def run(self, script):
        result = self.call(
            "Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def each(self, selector, expression="node.textContent"):
        nodes = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.run(f"{nodes}.map((node) => {expression})")

    def text(self, selector="main"):
        return "\n".join(self.each(selector, "node.innerText"))

    def wait(self, look, is_right=bool):
        deadline = time.monotonic() + PATIENCE
        while not is_right(seen := look()):
            assert not self.errors, self.errors
            assert time.monotonic() < deadline, f"{seen!r} in the page:\n{self.text('body')}"
            time.sleep(0.03)
        return seen

    def wait_for(self, text, selector="main"):
        return self.wait(lambda: self.text(selector), lambda shown: text in shown)

    def mouse(self, kind, selector, across=0.5, down=0.5):
        """At a share of the width and the height of the first such element."""
        self.wait(lambda: self.run("document.readyState") == "complete")
        box = "(node.scrollIntoViewIfNeeded(), node.getBoundingClientRect().toJSON())"
        first = json.dumps(selector)
        box = self.wait(
            lambda: self.run(f"(node => node && {box})(document.querySelector({first}))")
        )
        x, y = box["x"] + across * box["width"], box["y"] + down * box["height"]
        buttons = {"button": "left", "buttons": int(kind != "mouseReleased"), "clickCount": 1}
        self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, **buttons)

    def click(self, selector, across=0.5, down=0.5):
        for kind in ("mousePressed", "mouseReleased"):
            self.mouse(kind, selector, across, down)

    def press(self, key, shift=False):
        for kind in ("keyDown", "keyUp"):
            code = {"windowsVirtualKeyCode": KEY_CODES.get(key, 0), "modifiers": 8 * shift}
            self.call("Input.dispatchKeyEvent", type=kind, key=key, **code)

    def enter(self, selector, value):
        change = "node.dispatchEvent(new Event('input')), node.dispatchEvent(new Event('change'))"
        assert self.each(selector, f"(node.value = {json.dumps(value)}, {change})")

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])
