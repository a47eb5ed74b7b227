"""The served and the saved page in Firefox, and in WebKit, which is Safari's engine.

Playwright drives only its own builds of these, so they are driven by the W3C's WebDriver protocol.
"""

import http.client
import json
import os
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress

import needs
import pytest
import small_runs
from looked_into import PROMPT, busy, serving, serving_again, token_losses

from .browsing import ODDS, SETTLED, as_numbers, odds_of

pytestmark = [pytest.mark.oracle, pytest.mark.slow]

ESCAPE, CONTROL, LEFT = "\ue00c", "\ue009", "\ue012"  # WebDriver's names for these keys


def until(condition):
    deadline = time.monotonic() + small_runs.PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Driven:
    def __init__(self, port, capabilities):
        self.port, self.path = port, "/session"
        until(self.is_listening)
        session = self.send("", capabilities={"alwaysMatch": capabilities})
        self.path += "/" + session["sessionId"]
        self.send("/window/rect", width=1280, height=900)

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def send(self, path, method="POST", **body):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, small_runs.PATIENCE)
        connection.request(method, self.path + path, json.dumps(body) if method == "POST" else None)
        with connection.getresponse() as response:
            value = json.load(response)["value"]
        assert response.status == 200, value
        return value

    def run(self, script, *arguments):
        return self.send("/execute/sync", script=script, args=arguments)

    def wait_for(self, selector=SETTLED):
        until(lambda: self.run("return !!document.querySelector(arguments[0])", selector))

    def texts(self, selector):
        self.wait_for()
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
        return self.run(script, selector)

    def numbers(self, selector):
        return as_numbers(self.texts(selector))

    def click(self, selector):
        [element] = self.send("/element", using="css selector", value=selector).values()
        self.send(f"/element/{element}/click")

    def press(self, *chords):
        """The keys of a chord go down in order, and then up."""
        actions = [
            {"type": move, "value": key}
            for chord in chords
            for move, keys in (("keyDown", chord), ("keyUp", chord[::-1]))
            for key in keys
        ]
        self.send("/actions", actions=[{"type": "key", "id": "keyboard", "actions": actions}])


@contextmanager
def started(*command, **how):
    """In a group of its own, so that the browser's processes end with it."""
    with subprocess.Popen(command, start_new_session=True, **how) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)


@pytest.fixture(scope="module", params=["firefox", "webkit"])
def driven(request, tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = os.environ | {"HOME": str(tmp_path_factory.mktemp("home")), "LANG": "C.UTF-8"}
    with ExitStack() as running:
        if request.param == "firefox":
            command = [needs.program("geckodriver"), "--websocket-port=0"]
            options = {
                "binary": os.path.realpath(needs.program("firefox-esr")),
                "args": ["-headless"],
            }
            capabilities = {"moz:firefoxOptions": options}
        else:
            command, capabilities = [needs.program("WebKitWebDriver")], {}
            screen = [needs.program("Xvfb"), "-displayfd", "1", "-screen", "0", "1400x1000x24"]
            display = running.enter_context(started(*screen, stdout=subprocess.PIPE, text=True))
            settings["DISPLAY"] = f":{display.stdout.readline().strip()}"
        running.enter_context(started(*command, f"--port={port}", env=settings))
        browser = Driven(port, capabilities)
        yield browser
        browser.send("", "DELETE")


def assert_every_step_is_right(driven, model):
    ids = model.tokenizer.encode(PROMPT)
    assert driven.numbers("#token-choices small") == ids
    assert driven.run("return scrollY") == 0
    driven.click("#trained")
    driven.press(LEFT, "-", "-", "3")
    driven.click("#head-1-2")
    row = model.activations(ids)["blocks.1.attention"][2, -2]
    assert driven.numbers("#reading small") == pytest.approx(100 * row, abs=0.51)
    assert driven.numbers(ODDS) == odds_of(model.logits(ids)[-1], 0.8)

    driven.press("7")
    driven.wait_for("#odds .row")
    losses = pytest.approx(token_losses(model.weights, model.config, ids), abs=0.006)
    assert driven.numbers("#token-losses .tinted small") == losses
    assert driven.numbers("#lens-table tfoot tr:last-child td") == losses
    blank = """return [...document.querySelectorAll("canvas")].filter((c) =>
      !c.getContext("2d").getImageData(0, 0, c.width, c.height).data.some(Boolean)).length"""
    assert driven.run(blank) == 0 and driven.texts("#problem") == [""]


def test_the_served_page(driven, model):
    with serving(model.folder) as server:
        driven.send("/url", url=server.url)
        assert_every_step_is_right(driven, model)
        driven.press("/", CONTROL + "a", *"my cat", ESCAPE)
        ids = model.tokenizer.encode("my cat")
        assert driven.numbers("#token-choices small") == ids
        with busy(server):
            driven.press(*"ddddd")
        drawn = driven.numbers("#token-choices small")
        assert len(drawn) == len(ids) + 5
        driven.press("/", CONTROL + "z")
        assert driven.numbers("#token-choices small") == drawn[:-1]
        driven.click("#language")
        driven.send("/refresh")
        assert driven.numbers("#token-choices small") == drawn[:-1]
        assert driven.texts("#temperature-value, #draw") == ["0.80", "トークンを抽選"]
    driven.click("#untrained")
    driven.wait_for("#problem:not(:empty)")
    driven.wait_for("#strip[data-freshness=stale]")
    with serving_again(model.folder, server):
        driven.wait_for("#strip[data-freshness=current]")
        assert driven.numbers(ODDS)[0] < 200 / model.config.vocab_size


def test_a_saved_page(driven, model, tmp_path):
    path = tmp_path / "page.html"
    small_runs.command("explore", "--model", model.folder, "--prompt", PROMPT, "--save", path)
    driven.send("/url", url=path.as_uri())
    assert_every_step_is_right(driven, model)
    driven.press("5", "d")
    assert driven.texts("#drawn")[0].startswith("Chance picked")
    driven.press("t")
    assert driven.numbers(ODDS)[0] < 200 / model.config.vocab_size
