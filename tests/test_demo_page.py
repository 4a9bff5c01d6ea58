"""The demo in a real browser. Set SCREENSHOTS to a folder to keep pictures of it."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

import jaxctl

BROWSER = (
    shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
)
pytestmark = [
    pytest.mark.skipif(not BROWSER and "CI" not in os.environ, reason="needs Chromium on the PATH"),
    pytest.mark.xdist_group("browser"),
]
expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # NiceGUI behaves differently where it finds pytest's variables.
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST")}
    command = [sys.executable, "-m", "jaxctl", "demo", "--port", str(port), "--no-browser"]
    with (folder / "log").open("w") as log:
        env["XDG_CACHE_HOME"] = str(folder / "cache")
        process = psutil.Popen(
            command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=log, text=True
        )
    try:
        process.url, process.folder, process.port = f"http://127.0.0.1:{port}/", folder, port
        assert str(port) in process.stdout.readline(), (folder / "log").read_text()
        while not any(link.status == "LISTEN" for link in process.net_connections()):
            time.sleep(0.05)
        yield process
        process.send_signal(signal.SIGTERM)
        process.wait(60)
        assert "Traceback" not in (folder / "log").read_text(), (folder / "log").read_text()
    finally:
        if process.poll() is None:
            process.kill()


@pytest.fixture
def new_tab(server):
    faults = []

    def open_tab():
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(server.url)
        expect(page.locator("#progress")).to_have_text("Press Start.")
        page.wait_for_function("window.did_handshake")
        return page

    def stay_offline(route):
        local = route.request.url.startswith(server.url)
        faults.extend([] if local else [route.request.url])
        route.continue_() if local else route.abort()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER, args=["--disable-quic"])
        context = browser.new_context(viewport={"width": 1400, "height": 760})
        context.route("**/*", stay_offline)
        yield open_tab
        browser.close()
    assert faults == []


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def says(page, words):
    expect(page.get_by_role("status")).to_contain_text(words)


def flat_out(page):
    slider = page.locator("#speed")
    slider.click(position={"x": slider.bounding_box()["width"] - 2, "y": 12})
    expect(page.get_by_text("Speed: flat out")).to_be_visible()


def photograph(page, name):
    if "SCREENSHOTS" in os.environ:
        page.screenshot(path=Path(os.environ["SCREENSHOTS"], f"{name}.png"))


def test_a_table_learns_to_balance_and_is_saved_and_opened(new_tab, server):
    page, other = new_tab(), new_tab()
    page.bring_to_front()
    press(page, "Start")
    expect(page.locator("#progress")).to_contain_text(re.compile(r"Trial [2-9],"))
    flat_out(page)
    expect(page.locator("#progress")).to_contain_text(re.compile(r"step \d{2,3},\d{3}"))
    page.get_by_label("Discount", exact=True).fill("7")
    says(page, "discount must be at most 1")
    page.get_by_label("Discount", exact=True).fill("0.96")
    press(page, "Push left")
    photograph(page, "table")
    press(page, "Pause")
    page.get_by_label("Result folder").fill("<b>mine")
    press(page, "Save")
    says(page, "Saved in <b>mine")
    paused, saved = page.locator("#progress").inner_text(), jaxctl.load(server.folder / "<b>mine")
    assert saved.arrays["q"].shape == (32, 162, 2) and saved.summary["config"]["discount"] == 0.96

    other.bring_to_front()
    expect(other.locator("#progress")).to_have_text("Press Start.")
    press(other, "Open")
    says(other, "holds no finished run")
    other.get_by_label("Result folder").fill("<b>mine")
    press(other, "Open")
    expect(other.locator("#progress")).to_contain_text(re.compile(r"Trial 1, step \d{3}"))
    for _ in range(20):
        other.get_by_role("button", name="Push right").dispatch_event("click")
    expect(other.locator("#progress")).not_to_contain_text("Trial 1,")
    photograph(other, "opened")
    assert page.locator("#progress").inner_text() == paused
    press(page, "Reset")
    expect(page.locator("#progress")).to_have_text("Press Start.")


def test_a_network_learns_until_its_tab_is_closed(new_tab, server):
    page = new_tab()
    press(page, "Elman")
    page.get_by_label("Seed").fill("-1")
    says(page, "seed must be a whole number")
    page.get_by_label("Seed").fill("3")
    flat_out(page)
    press(page, "Start")
    expect(page.locator("#progress")).to_contain_text(re.compile(r"Trial \d,\d{3}"))
    photograph(page, "elman")
    assert server.cpu_percent(1) > 20
    page.close()
    assert any(server.cpu_percent(1) < 10 for _ in range(20))


def test_a_trained_car_races_the_optimal_one(new_tab, server):
    page = new_tab()
    page.get_by_role("tab", name="Mountain Car").click()
    press(page, "Train")
    says(page, re.compile(r"Trained: .* 0\.\d% over the optimum"))
    plane = page.locator("#plane")
    size = plane.bounding_box()
    plane.click(position={"x": 0.47 * size["width"], "y": 0.457 * size["height"]})
    page.get_by_label("Result folder").fill("car")
    expect(page.locator("#race")).to_contain_text(re.compile(r" (9|10)\d steps.* 9\d\."))
    photograph(page, "car")
    cost = re.search(r"\d+\.\d+ steps", page.get_by_role("status").inner_text())[0]
    press(page, "Save")
    says(page, "Saved in car")
    press(page, "Open")
    says(page, f"Opened: {cost}")


def test_it_serves_this_machine_alone(server, refused):
    listening = [link.laddr.ip for link in server.net_connections() if link.status == "LISTEN"]
    assert listening == ["127.0.0.1"]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError, match="400"):
        direct.open(urllib.request.Request(server.url, headers={"Host": "other.invalid"}))
    assert "cannot serve" in refused("demo", "--port", server.port)
