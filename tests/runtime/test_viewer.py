"""The viewer in Chromium, against `semcam demo --serve`."""

import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect, sync_playwright

from support.processes import DEFAULT_TIMEOUT_S, ProcessGroup, require_program, wait_until

MARKUP = '<img src=x onerror="document.title=1">'


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    chromium = require_program("chromium")
    with ProcessGroup(tmp_path_factory.mktemp("viewer")) as processes:
        server = processes.start_semcam("demo", "--serve", "--port", 0)
        match = wait_until(lambda: re.search(r"(http://\S+/)\?token=(\w+)", server.log))
        playwright = processes.enter_context(sync_playwright())
        browser = playwright.chromium.launch(executable_path=chromium)
        expect.set_options(timeout=1000 * DEFAULT_TIMEOUT_S)
        yield SimpleNamespace(url=match[1], token=match[2], browser=browser)
        assert server.stop() == 0


@pytest.fixture
def page(demo):
    """Yield a signed-out page, and fail on a script error, injected markup or a foreign request."""
    page = demo.browser.new_page(viewport={"width": 1300, "height": 1000})
    page.set_default_timeout(1000 * DEFAULT_TIMEOUT_S)
    errors = []
    urls = []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: urls.append(request.url))
    yield page
    title = page.title()
    page.close()
    assert errors == []
    assert title == "semcam"
    assert all(url.startswith((demo.url, "blob:")) for url in urls)


@pytest.fixture
def camera_page(demo, page):
    page.goto(f"{demo.url}?token={demo.token}#demo-street")
    expect(page.locator(".heading .status")).to_have_text("Live")
    expect(page.locator(".video")).to_have_attribute("data-objects", re.compile(r"\d"))
    return page


def draw_rule(page, tool, name, *points):
    """Draw a line or zone through normalized `points`, and return its element in the counts."""
    page.get_by_role("button", name=f"Draw a {tool}").click()
    box = page.locator(".rule-editor").bounding_box()
    for x, y in points:
        page.mouse.click(box["x"] + x * box["width"], box["y"] + y * box["height"])
    page.get_by_label("Name").fill(name)
    page.get_by_role("button", name="Save").click()
    return page.locator(".rule", has_text=name)


def test_login_valid_token_opens_the_requested_camera(demo, page):
    page.goto(f"{demo.url}#demo-street")
    page.get_by_placeholder("Token").fill(demo.token)
    page.get_by_role("button", name="Open").click()
    expect(page).to_have_url(f"{demo.url}#demo-street")
    expect(page.locator("h1")).to_have_text("Demo street")


def test_overview_name_with_markup_is_shown_as_text(demo, page):
    page.goto(f"{demo.url}?token={demo.token}")
    page.request.post(
        f"{demo.url}api/cameras", data={"name": MARKUP}, headers={"X-Requested-With": "x"}
    )
    expect(page.locator(".card .name")).to_have_text(["Demo street", MARKUP])
    expect(page.locator(".card .status")).to_have_text(["Live", "No signal yet"])


def test_player_opened_from_overview_shows_objects(demo, page):
    page.goto(f"{demo.url}?token={demo.token}")
    page.get_by_text("Demo street").click()
    expect(page.locator(".video")).to_have_attribute("data-objects", re.compile("[1-9]"))


def test_rule_editor_new_zone_is_unknown(camera_page):
    rule = draw_rule(camera_page, "zone", "Sky", (0.1, 0.1), (0.3, 0.1), (0.2, 0.2), (0.1, 0.1))
    expect(rule).to_contain_text("Unknown")


def test_rule_editor_new_line_is_counted_and_exported(camera_page):
    rule = draw_rule(camera_page, "line", MARKUP, (0.7, 0.5), (0.7, 0.85))
    expect(rule).to_contain_text(re.compile("vehicle: [1-9]"))
    with camera_page.expect_download() as download:
        camera_page.get_by_text("Counts CSV").click()
    assert MARKUP[:10] in download.value.path().read_text("utf-8-sig")


def test_photo_button_clicked_shows_real_photo(camera_page):
    camera_page.get_by_role("button", name="Ask for a real photo").click()
    expect(camera_page.locator(".photo figcaption")).to_contain_text("Real photo")


def test_event_link_clicked_starts_replay(camera_page):
    camera_page.locator(".events button").first.click()
    expect(camera_page.locator(".position")).to_contain_text("Replay")


def test_banner_server_unreachable_reports_it(camera_page):
    camera_page.context.set_offline(True)
    expect(camera_page.locator("#problem")).to_contain_text("does not answer")
