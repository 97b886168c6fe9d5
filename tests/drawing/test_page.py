"""The HTML page in a real browser, from a local file."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import netwright as nw
from support.pictures import AWKWARD, awkward, awkward_scopes, block, branching, stack, tangled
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


def scope(page, path):
    return page.locator(f".scope:has(> title:text-is('{path}'))")


def shown(page, kind):
    return page.locator(f"{kind}:visible > title").all_text_contents()


def test_blocks_start_closed_and_a_click_opens_and_closes_one(show):
    page = show(stack(30))
    assert shown(page, ".scope") == ["model", *(f"model/block{index}" for index in range(30))]
    assert shown(page, ".node") == ["x", "mask", "y"]
    title, below = scope(page, "model/block0").locator(".title"), scope(page, "model/block1")
    start, below_start = title.bounding_box(), below.bounding_box()
    title.click()
    assert "model/block0/sum" in shown(page, ".node") and "model/block0/left" in shown(page, ".scope")
    assert title.bounding_box() == pytest.approx(start, abs=1)
    opened = scope(page, "model/block0").bounding_box()
    assert below.bounding_box()["y"] > opened["y"] + opened["height"] > below_start["y"]
    scope(page, "model/block0").press("Enter")
    assert below.bounding_box() == pytest.approx(below_start, abs=1) and shown(page, ".node") == ["x", "mask", "y"]


def test_depth_sets_the_first_view(show):
    page = show(stack(2), depth=1)
    assert shown(page, ".scope") == ["model"]
    page.click("#open")
    assert len(shown(page, ".node")) == 13
    page.click("#close")
    assert shown(page, ".scope") == ["model"]


def test_search_opens_scopes_and_closes_those_that_it_leaves(show):
    page = show(stack(10)._repr_mimebundle_()["text/html"]).frames[1]
    for index in (7, 2):
        page.fill("#search", f"block{index}/right/masked")
        inside = [f"model/block{index}/{name}" for name in ("right/masked", "right/act", "sum")]
        assert [name for name in shown(page, ".node") if "/" in name] == inside
    box, view = page.locator(".chosen").bounding_box(), page.locator("#canvas").bounding_box()
    assert view["y"] < box["y"] < view["y"] + view["height"] - box["height"]
    page.fill("#search", "masked")
    assert page.locator(".scope.found:visible", has_text="block9").count() == 1


GEOMETRY = """() => {
  const place = (box) => { const r = box.querySelector("rect").getBoundingClientRect(); return [r.left, r.top, r.right, r.bottom] };
  const end = (arrow, at) => { const p = arrow.getPointAtLength(at).matrixTransform(arrow.getScreenCTM()); return [p.x, p.y] };
  return [...new Set([...document.querySelectorAll(".node, .scope")].map((box) => box.parentNode.parentNode))].map((level) => ({
    around: place(level.parentNode.closest("g:has(> rect)")),
    boxes: [...level.querySelectorAll(":scope > g > :is(.node, .scope, .port)")].map(place),
    ends: [...level.querySelectorAll(":scope > .arrow")].flatMap((arrow) => [end(arrow, 0), end(arrow, arrow.getTotalLength())]),
  }));
}"""  # noqa: E501


@pytest.mark.parametrize(("network", "levels"), [(lambda: stack(3), 11), (tangled, 7)])
def test_open_scopes_hold_their_boxes_and_arrows_stay_attached(show, network, levels):
    page = show(network(), before=network())
    found = page.evaluate(GEOMETRY)
    assert len(found) == 2 * levels
    for level in found:
        around, places, ends = np.array(level["around"]), np.array(level["boxes"]), np.array(level["ends"])
        assert (places[:, :2] > around[:2]).all() and (places[:, 2:] < around[2:]).all()
        overlaps = (places[:, None, :2] < places[None, :, 2:]).all(-1)
        assert (overlaps & overlaps.T).sum() == len(places)
        is_beside = (places[:, 0] < ends[:, :1]) & (ends[:, :1] < places[:, 2])
        is_at_edge = np.minimum(abs(ends[:, 1:] - places[:, 1]), abs(ends[:, 1:] - places[:, 3])) < 2
        assert (is_beside & is_at_edge).any(axis=1).all()


def test_the_names_of_scopes_stay_text(show):
    network, titles = awkward_scopes()
    page = show(network)
    assert page.locator(".scope > .title").all_text_contents() == titles
    assert page.evaluate("[typeof hit, document.scripts.length, document.images.length]") == ["undefined", 2, 0]
