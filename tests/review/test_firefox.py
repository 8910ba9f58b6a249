"""The review app's main path in Firefox, through WebDriver BiDi. Playwright cannot open a page in Firefox ESR."""

import itertools
import json
import shutil
import subprocess
import time

import pandas as pd
import pytest
from websockets.sync.client import connect

TIMEOUT_S = 60
ARROW_LEFT = "\ue012"
ENTER = "\ue007"


def wait_until(get_result, description):
    deadline = time.monotonic() + TIMEOUT_S
    while not (result := get_result()):
        assert time.monotonic() < deadline, f"Timed out waiting for {description}"
        time.sleep(0.1)
    return result


class FirefoxTab:
    def __init__(self, connection):
        self._connection = connection
        self._command_ids = itertools.count()
        self._send("session.new", capabilities={})
        self._context = self._send("browsingContext.create", type="tab")["context"]
        self._send("browsingContext.setViewport", context=self._context, viewport={"width": 1280, "height": 720})

    def _send(self, method, **parameters):
        self._connection.send(json.dumps({"id": next(self._command_ids), "method": method, "params": parameters}))
        response = json.loads(self._connection.recv(TIMEOUT_S))
        assert response["type"] == "success", response
        return response["result"]

    def _perform_actions(self, source_type, actions):
        source = {"type": source_type, "id": source_type, "actions": actions}
        self._send("input.performActions", context=self._context, actions=[source])
        self.wait_for("document.body.ariaBusy === 'false'")

    def navigate(self, url):
        self._send("browsingContext.navigate", context=self._context, url=url, wait="complete")
        self.wait_for("document.body.ariaBusy === 'false'")

    def evaluate(self, expression):
        """Evaluate JavaScript, in which `$` finds an element."""
        script = f"(($) => JSON.stringify(({expression}) ?? null))((selector) => document.querySelector(selector))"
        result = self._send("script.evaluate", expression=script, target={"context": self._context}, awaitPromise=False)
        assert result["type"] == "success", result
        return json.loads(result["result"]["value"])

    def wait_for(self, expression):
        return wait_until(lambda: self.evaluate(expression), expression)

    def get_box(self, selector):
        element = f"$({json.dumps(selector)})"
        return self.wait_for(f"{element}?.scrollIntoView({{block: 'nearest'}}), {element}?.getBoundingClientRect()")

    def press_keys(self, keys):
        for key in keys:
            self._perform_actions("key", [{"type": "keyDown", "value": key}, {"type": "keyUp", "value": key}])

    def drag(self, selector, *points):
        """Drag through points, given as fractions of an element's size. One point is a click."""
        box = self.get_box(selector)
        start, *moves = (
            {"type": "pointerMove", "x": int(box["x"] + x * box["width"]), "y": int(box["y"] + y * box["height"])}
            for x, y in points
        )
        press, release = ({"type": name, "button": 0} for name in ("pointerDown", "pointerUp"))
        self._perform_actions("pointer", [start, press, *moves, release])

    def click(self, selector):
        self.drag(selector, (0.5, 0.5))


@pytest.fixture
def tab(tmp_path):
    """A tab of a headless Firefox that downloads into `tmp_path`."""
    path = shutil.which("firefox")
    if path is None:
        pytest.skip("Firefox is not on PATH")
    profile = tmp_path / "profile"
    profile.mkdir()
    preferences = {"browser.download.folderList": 2, "browser.download.dir": str(tmp_path)}
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in preferences.items()]
    (profile / "user.js").write_text("\n".join(lines))
    arguments = [path, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0"]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            server_file = profile / "WebDriverBiDiServer.json"
            address = json.loads(wait_until(lambda: server_file.exists() and server_file.read_text(), "Firefox"))
            with connect(f"ws://{address['ws_host']}:{address['ws_port']}/session", proxy=None) as connection:
                yield FirefoxTab(connection)
        finally:
            process.terminate()


def test_select_correct_find_gate_and_export(tab, viewer, markup_run, track_pair, tmp_path):
    droplets = markup_run.droplets
    droplet = droplets.loc[track_pair[0][3]]
    tab.navigate(viewer.url)
    tab.drag("#map img[src*='/3/0/0/0?']", (droplet.x / 512, droplet.y / 512))
    tab.wait_for(f"$('#droplet').dataset.id === '{droplet.name}'")
    tab.press_keys(f"{ARROW_LEFT}c7{droplets.track[track_pair[1][0]]}{ENTER}")
    tab.wait_for(f"$('#droplet').dataset.id === '{track_pair[1][2]}'")
    tab.wait_for("$('#status').textContent === '1 correction saved'")

    tab.evaluate("$('#gate-x').value = 'track: cells', $('#gate-y').value = ''")
    tab.click("[data-tab=gate]")
    tab.wait_for("$('#plot-note').textContent")
    tab.drag("#gate-plot .nsewdrag", (0.85, 0.5), (0.9, 0.5), (0.995, 0.5))
    tab.wait_for("$('#list-title').textContent === '1 track in Gate 1'")
    tab.click("[data-export=csv]")
    file = tmp_path / "run Gate 1 tracks.csv"
    wait_until(lambda: file.exists() and file.stat().st_size, file.name)
    assert pd.read_csv(file)[["track", "cells"]].to_numpy().tolist() == [[droplet.track, 7]]
