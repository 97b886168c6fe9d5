"""The HTML page in a real browser, from a local file."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

import netwright as nw
from support.pictures import AWKWARD, awkward, block, branching
from support.skipping import skip_unless_in_ci

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        skip_unless_in_ci("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens a network's page, or other HTML. It may request no other file and log no error."""
    page, path, events = browser.new_page(), tmp_path / "a.html", []
    page.on("request", lambda request: events.append(request.url))
    page.on("pageerror", lambda error: events.append(error))
    page.on("console", lambda message: events.append(message.text))

    def show(shown, **options):
        path.write_text(shown, encoding="utf-8") if isinstance(shown, str) else nw.draw(shown, path, **options)
        page.goto(path.as_uri())
        return page

    yield show
    page.close()
    assert events == [path.as_uri()]


def test_a_click_shows_parameters_types_and_weights(show):
    page = show(block())
    page.locator(".node", has_text="Convolution2d").click()
    details = page.inner_text("#details")
    for expected in ("stride", "NHWC", "float32[1, 8, 8, 4]", "576 bytes", "0, 1, 2, 3", "from 0 to 143"):
        assert expected in details
    page.locator("#details a", has_text="norm").click()
    assert page.inner_text("#name") == "norm"
    page.keyboard.press("Escape")
    assert page.is_hidden("#details")


def test_pan_and_zoom(show):
    page = show(block())
    box = page.locator(".node").first
    start = box.bounding_box()
    page.mouse.move(start["x"] + 9, start["y"] + 9)
    page.mouse.down()
    page.mouse.move(start["x"] + 59, start["y"] + 39)
    page.mouse.up()
    moved = box.bounding_box()
    assert (moved["x"] - start["x"], moved["y"] - start["y"]) == pytest.approx((50, 30), abs=1)
    assert page.is_hidden("#details")
    page.click("#in")
    assert box.bounding_box()["width"] == pytest.approx(start["width"] * 1.4, abs=1)
    page.click("#fit")
    assert page.locator(".node").last.bounding_box()["y"] < page.viewport_size["height"]


def test_both_sides_of_a_change_start_in_sight(show):
    wide = nw.INetwork()
    x = wide.add_input("x", nw.TensorInfo((2,)))
    for index in range(30):
        wide.add_output(f"y{index}", x)
    page = show(block(), before=wide)
    assert page.locator(".node", has_text="Softmax").bounding_box()["x"] < page.viewport_size["width"]


def test_search_steps_through_matches_in_bodies(show):
    page = show(branching())
    page.fill("#search", "ACTIVATION")
    assert (page.inner_text("#count"), page.inner_text("#name")) == ("1 of 2", "choose/then_branch/up")
    page.press("#search", "Enter")
    assert (page.inner_text("#count"), page.inner_text("#name")) == ("2 of 2", "choose/else_branch/down")
    page.fill("#search", "absent (")
    assert (page.inner_text("#count"), page.locator(".found").count()) == ("no match", 0)


@pytest.mark.parametrize("in_notebook", [False, True])
def test_names_stay_text(show, in_notebook):
    network = awkward()
    page = show(network._repr_mimebundle_()["text/html"]).frames[1] if in_notebook else show(network)
    for name in AWKWARD.values():
        page.fill("#search", name)
        assert page.text_content("#name") == name
    assert page.title() == "</title><script>hit=1</script>\\x00"
    assert page.evaluate("[typeof hit, document.scripts.length, document.images.length]") == ["undefined", 2, 0]
