"""The demo in a real browser. Set SCREENSHOTS to a folder to keep pictures of it."""

import http.client
import itertools
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import matplotlib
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
LAPTOP = {"width": 1280, "height": 620}
WORKSPACES = itertools.count(1)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    # NiceGUI behaves differently where it finds pytest's variables.
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST")}
    # In place of a browser, the demo starts a command that prints the address that it is given.
    env |= {"XDG_CACHE_HOME": str(folder / "cache"), "BROWSER": "echo"}
    env["MPLCONFIGDIR"] = matplotlib.get_cachedir()
    command = [sys.executable, "-m", "jaxctl", "demo", "--port", "0"]
    with (folder / "log").open("w") as log:
        process = psutil.Popen(
            command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=log, text=True
        )
    try:
        found = [re.search(r"http\S+", process.stdout.readline()) for _ in range(2)]
        assert all(found), (folder / "log").read_text()
        process.folder, process.url, process.ticket = folder, found[0][0], found[1][0]
        yield process
        assert "Traceback" not in (folder / "log").read_text(), (folder / "log").read_text()
    finally:
        if process.poll() is None:
            process.kill()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER, args=["--disable-quic"])
        yield browser.new_context(viewport=LAPTOP)
        browser.close()


@pytest.fixture
def window(server, browser):
    """Opens a window: on a new workspace, or at the address given."""
    faults, requests = [], []

    def open_window(url=None):
        page = browser.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url or f"{server.url}{100 * next(WORKSPACES)}")
        page.wait_for_function("window.did_handshake")
        says(page, "title", "seed")
        return page

    yield open_window
    for page in browser.pages:
        page.close()
    assert faults == [] and all(url.startswith(server.url) for url in requests)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def field(page, label):
    return page.get_by_role("textbox", name=label, exact=True)


def type_in(page, label, text, then="Enter"):
    field(page, label).press("ControlOrMeta+a")
    field(page, label).press_sequentially(text)
    if then:
        page.keyboard.press(then)


def place(page, name):
    return page.locator(f"[data-place={name}]")


def says(page, name, words):
    expect(place(page, name)).to_contain_text(words)


def moves_on(page):
    """Wait for the training to show more progress."""
    expect(place(page, "progress")).not_to_have_text(place(page, "progress").inner_text())


def pause(page):
    """Pause, and give the progress. Open's refusal shows that the pause has been drawn."""
    press(page, "Pause")
    press(page, "Open")
    says(page, "open", "Type the folder")
    return place(page, "progress").inner_text()


def require_fit(page, name):
    """At each width, the pictures are readable and nothing overlaps. Every control has a name."""
    parts = page.locator(".picture:not(.picture *), .nicegui-echart, .q-btn, .q-field, .message")
    for size in ({"width": 360, "height": 740}, {"width": 768, "height": 1024}, LAPTOP):
        page.set_viewport_size(size)
        page.wait_for_function("document.documentElement.scrollWidth <= innerWidth")
        boxes = parts.evaluate_all("all => all.map(e => [e.role, e.getBoundingClientRect()])")
        assert min(box["width"] for role, box in boxes if role == "img") > 280
        assert max(box["right"] for _, box in boxes) <= size["width"]
        for (_, a), (_, b) in itertools.combinations(boxes, 2):
            across = min(a["right"], b["right"]) - max(a["left"], b["left"])
            assert min(across, min(a["bottom"], b["bottom"]) - max(a["top"], b["top"])) < 1
        if "SCREENSHOTS" in os.environ:
            path = Path(os.environ["SCREENSHOTS"], f"{name}-{size['width']}.png")
            page.screenshot(path=path, full_page=True)
    tree = page.get_by_role("tabpanel").aria_snapshot()
    controls = re.findall(r"- (button|textbox|slider|combobox|group)\b(.?.?)", tree)
    assert controls and [role for role, name in controls if name != ' "'] == []


@pytest.mark.lengthy
def test_typing_during_a_run_applies_only_what_is_committed_and_valid(window, server):
    page = window()
    page.get_by_role("button", name="Train").press("Enter")
    moves_on(page)
    type_in(page, "Learning rate", "1.4", then="Tab")
    type_in(page, "Seed", "-")
    type_in(page, "Folder to open", "missing")
    messages = {"learning_rate": "at most 1, not 1.4", "seed": "whole number", "open": "no folder"}
    for name, words in messages.items():
        says(page, name, words)
    page.get_by_role("slider", name="Discount slider").press("ArrowRight")
    expect(field(page, "Discount")).to_have_value("0.96")
    press(page, "max")
    says(page, "score", re.compile(r"[1-9]\d* of 32"))
    press(page, "1x")
    page.get_by_role("combobox", name="Agent on show").press("Enter")
    page.get_by_role("option", name="has succeeded").first.click()
    press(page, "Push left")
    moves_on(page)
    assert all(words in place(page, name).inner_text() for name, words in messages.items())

    type_in(page, "Folder to save in", "<b>mine")
    says(page, "save", "Saved in <b>mine")
    expect(place(page, "save")).to_be_in_viewport()
    require_fit(page, "cart-pole")
    summary, arrays = jaxctl.load(server.folder / "<b>mine")
    assert [summary["config"][n] for n in ("learning_rate", "discount", "seed")] == [0.14, 0.96, 0]
    says(page, "score", f"{(arrays['trials_to_success'] > 0).sum()} of 32")

    type_in(page, "Folder to open", "<b>mine")
    says(page, "title", "opened from <b>mine")
    moves_on(page)
    expect(field(page, "Seed")).to_be_hidden()
    expect(place(page, "save")).to_be_empty()
    press(page, "Train")
    says(page, "title", "seed 0 (not saved)")


@pytest.mark.lengthy
def test_an_unsaved_run_outlasts_a_question_a_reload_and_a_closed_window(window, server, browser):
    page = window()
    press(page, "Train")
    press(page, "100x")
    expect(page.get_by_role("button", name="100x", pressed=True)).to_be_visible()
    says(page, "progress", re.compile(r"Trial \d\d"))
    shown = pause(page)
    type_in(page, "Seed", "12")
    press(page, "Keep it")
    expect(field(page, "Seed")).to_have_value("0")
    press(page, "fixed start")
    expect(page.get_by_role("button", name="Keep it")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="random start", pressed=True)).to_be_visible()
    page.reload()
    says(page, "progress", shown)
    page.close()

    # The printed address finds the run again, once the server has seen its window close.
    assert any(browser.request.get(server.url).url == page.url for _ in range(200))
    page = window(server.url)
    says(page, "progress", shown)
    assert window(server.url).url != page.url
    page.bring_to_front()
    type_in(page, "Seed", "12")
    press(page, "Discard it")
    expect(place(page, "title")).to_have_text("32 tables, random start, seed 12")
    says(page, "progress", "Trial 1, step 0.")


def test_a_run_waits_while_the_browser_is_away(window, server):
    page = window()
    press(page, "Train")
    press(page, "max")
    says(page, "progress", re.compile(r"Trial \d\d"))
    page.evaluate("void socket.io.reconnection(false).engine.close()")
    assert any(server.cpu_percent(0.25) < 10 for _ in range(12))
    page.evaluate("void socket.connect()")
    moves_on(page)
    says(page, "progress", re.compile(r"Trial \d\d"))


@pytest.mark.lengthy
def test_a_car_races_at_once_and_trains_under_its_messages(window):
    page = window()
    page.get_by_role("tab", name="Mountain Car").press("Enter")
    says(page, "race", "(blue) arrives in 114 steps")
    press(page, "Train")
    type_in(page, "Start velocity", "0.5")
    press(page, "Open")
    says(page, "progress", re.compile(r"6,000 of 6,000 .* takes 47\.\d\d steps"))
    says(page, "velocity", "at most 0.07")
    says(page, "open", "Type the folder")
    says(page, "race", re.compile(r"\(blue\) arrives in \d\d steps"))
    plane = page.get_by_role("img", name="Map of the policy")
    plane.click(position={"x": plane.bounding_box()["width"] - 2, "y": 2})
    expect(field(page, "Start position")).to_have_value("0.5")
    expect(place(page, "velocity")).to_be_empty()
    require_fit(page, "car")


def test_only_the_printed_address_on_this_machine_leads_to_the_page(server, refused):
    listening = [link.laddr.ip for link in server.net_connections() if link.status == "LISTEN"]
    assert listening == ["127.0.0.1"]
    address, ticket = urlsplit(server.url), urlsplit(server.ticket).path

    def get(path, **headers):
        connection = http.client.HTTPConnection(address.netloc)
        connection.request("GET", path, headers=headers)
        with connection.getresponse() as response:
            return response.status, response.headers

    status, headers = get(f"{address.path}1")
    assert status == 200 and headers["Content-Security-Policy"] == "frame-ancestors 'none'"
    assert get(address.path, Host="other.invalid")[0] == 400
    for path in ("/", "/1", f"/{'0' * 32}/1", "/_nicegui_ws/socket.io/?EIO=4&transport=polling"):
        assert get(path)[0] == 403
    assert get(ticket)[1]["Location"] == address.path and get(ticket)[0] == 403
    assert "cannot serve" in refused("demo", "--port", address.port)


def test_ctrl_c_stops_it_in_the_middle_of_its_work(window, server):
    """This test ends the server, so it comes last."""
    page = window()
    press(page, "Elman network")
    says(page, "title", "Preparing")
    server.send_signal(signal.SIGINT)
    assert server.wait(60) == 0
