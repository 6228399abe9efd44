"""The system's Chromium and Firefox. Their proxy refuses connections, so they reach only loopback.

Playwright drives Chromium. It needs a patched Firefox, so `FirefoxPage` uses WebDriver BiDi.
"""

import base64
import json
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from websockets.sync.client import connect

from tests.cluster.harness import TIMEOUT_SECONDS, wait_until

CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
]
FIREFOX_PREFERENCES = {
    "network.proxy.type": 1,  # manual, and never used for loopback
    "network.proxy.http": "127.0.0.1",
    "network.proxy.ssl": "127.0.0.1",
    "network.proxy.allow_bypass": False,
    "network.proxy.failover_direct": False,
    "network.dns.disabled": True,
    "network.trr.mode": 5,  # no DNS over HTTPS
    "dom.ipc.processPrelaunch.enabled": False,
    "devtools.jsonview.enabled": False,
    "fission.autostart": False,  # one content process for all sites
}


class FirefoxPage:
    """One tab, with the methods of Playwright's `Page` that the tests use in both browsers."""

    def __init__(self, connection, directory):
        self._connection = connection
        self._directory = directory
        self._send_command(
            "session.new", capabilities={"alwaysMatch": {"acceptInsecureCerts": True}}
        )
        self._context = self._send_command("browsingContext.create", type="tab")["context"]

    def _send_command(self, method, **params):
        self._connection.send(json.dumps({"id": 1, "method": method, "params": params}))
        response = json.loads(self._connection.recv(TIMEOUT_SECONDS))
        assert response["type"] == "success", response
        return response["result"]

    def _run_script(self, expression):
        target = {"context": self._context}
        result = self._send_command(
            "script.evaluate",
            expression=expression,
            target=target,
            awaitPromise=True,
            userActivation=True,
        )
        assert result["type"] == "success", result["exceptionDetails"]["text"]
        return result["result"]

    def evaluate(self, function, argument=None):
        call = f"Promise.resolve(({function})({json.dumps(argument)}))"
        return json.loads(self._run_script(f"{call}.then(x => JSON.stringify(x ?? null))")["value"])

    def goto(self, url):
        self._send_command(
            "browsingContext.navigate", context=self._context, url=url, wait="complete"
        )

    def wait_for_url(self, url):
        def has_loaded():
            with suppress(AssertionError):  # The document can be replaced during the script.
                return self.evaluate("() => [location.href, document.readyState]") == [
                    url,
                    "complete",
                ]

        wait_until(has_loaded)

    def set_content(self, html):
        path = self._directory / "page.html"
        path.write_text(html)
        self.goto(path.as_uri())

    def set_viewport_size(self, size):
        self._send_command("browsingContext.setViewport", context=self._context, viewport=size)

    def set_input_files(self, selector, path):
        element = self._run_script(f"document.querySelector({json.dumps(selector)})")
        self._send_command(
            "input.setFiles", context=self._context, element=element, files=[str(path)]
        )

    def fill(self, selector, text):
        self.evaluate(
            "([s, text]) => { document.querySelector(s).value = text; }", [selector, text]
        )

    def click(self, selector):
        self.evaluate("s => document.querySelector(s).click()", selector)

    def inner_text(self, selector):
        return self.evaluate("s => document.querySelector(s).innerText", selector)

    def pdf(self):
        return base64.b64decode(
            self._send_command("browsingContext.print", context=self._context)["data"]
        )

    def download_file(self, selector):
        """Click `selector`, and return the content of the download."""
        directory = Path(tempfile.mkdtemp(dir=self._directory))
        behavior = {"type": "allowed", "destinationFolder": str(directory)}
        self._send_command("browser.setDownloadBehavior", downloadBehavior=behavior)
        self.click(selector)

        def read_complete_files():
            # An empty file has the final name until a .part file replaces it.
            paths = [path for path in directory.iterdir() if path.suffix != ".part"]
            return b"".join(path.read_bytes() for path in paths)

        return wait_until(read_complete_files)


def download_file(page, selector):
    """Click `selector` in either browser's `page`, and return the content of the download."""
    if isinstance(page, FirefoxPage):
        return page.download_file(selector)
    with page.expect_download() as download:
        page.click(selector)
    return download.value.path().read_bytes()


def find_executable(*names):
    executable = next(filter(None, map(shutil.which, names)), None)
    return executable or pytest.skip(f"{names[0]} is not on PATH")


@contextmanager
def reserve_closed_port():
    with socket.socket() as unconnected_socket:
        unconnected_socket.bind(("127.0.0.1", 0))
        yield unconnected_socket.getsockname()[1]


@contextmanager
def launch_chromium():
    """Yield a Playwright `Browser`."""
    executable = find_executable("chromium")
    with reserve_closed_port() as proxy_port, sync_playwright() as playwright:
        flags = [*CHROMIUM_FLAGS, f"--proxy-server=127.0.0.1:{proxy_port}"]
        with closing(playwright.chromium.launch(executable_path=executable, args=flags)) as browser:
            yield browser


@contextmanager
def launch_firefox():
    """Yield a `FirefoxPage`."""
    executable = find_executable("firefox-esr", "firefox")
    with (
        reserve_closed_port() as proxy_port,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile,
    ):
        ports = {f"network.proxy.{scheme}_port": proxy_port for scheme in ("http", "ssl")}
        preferences = (FIREFOX_PREFERENCES | ports).items()
        lines = [f'user_pref("{name}", {json.dumps(value)});\n' for name, value in preferences]
        Path(profile, "user.js").write_text("".join(lines))
        command = [executable, "--headless", "--profile", profile, "--remote-debugging-port=0"]
        log_path = Path(profile, "log")
        with (
            log_path.open("w") as log,
            subprocess.Popen(
                command, env=os.environ | {"HOME": profile}, stdout=log, stderr=log
            ) as process,
        ):
            try:
                wait_until(lambda: "ws://" in log_path.read_text() or process.poll() is not None)
                (url,) = (word for word in log_path.read_text().split() if word.startswith("ws://"))
                with connect(
                    f"{url}/session", max_size=None, proxy=None, ping_interval=None
                ) as connection:
                    yield FirefoxPage(connection, Path(profile))
            finally:
                process.kill()
