"""The pictures in headless Chromium. Run with `pytest -m browser`."""

import shutil

import pytest
from drawn_models import AWKWARD_NAMES, awkwardly_named, cnn, deep_net, rnn, scalars

import tinygrad_edu as tg

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("needs chromium on PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens a picture's page offline. It must raise no error and load nothing else."""
    page = browser.new_page(viewport={"width": 1280, "height": 720}, offline=True)
    errors, requests = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))
    path = tmp_path / "graph.html"

    def opened(picture):
        picture.save(path)
        page.goto(path.as_uri())
        return page

    yield opened
    page.close()
    assert not errors and set(requests) == {path.as_uri()}


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def view(page):
    return page.evaluate("[view.x, view.y, view.width]")


def numbers(page):
    names, values = (page.locator(f".tile {tag}").all_inner_texts() for tag in ("h2", "td"))
    return dict(zip(names, values, strict=True))


def test_each_step_has_its_equation_and_numbers(show):
    page = show(tg.draw(scalars()))
    press(page, "ArrowRight")
    assert (page.inner_text("#phase"), page.inner_text("#equation")) == ("forward", "u = b c")
    assert numbers(page) == {"b": "3", "c": "2", "u": "6"}
    assert page.locator(".waiting").count() > 0
    press(page, "End")
    assert page.inner_text("#phase") == "backward"
    assert numbers(page).items() >= {("b", "3"), ("dc", "9")}
    assert page.locator(".waiting").count() == 0


def test_keys_buttons_and_clicks_move_between_steps(show):
    page = show(tg.draw(scalars()))
    for key, step in [("Space", 1), ("PageDown", 2), ("ArrowLeft", 1), ("b", 4), ("Home", 0)]:
        press(page, key)
        assert page.input_value("#slider") == str(step)
    page.click("#next")
    press(page, "Space")  # the focused button must not take a step of its own
    assert page.inner_text("#count") == "2 of 9"
    page.click("#previous")
    page.locator("svg text", has_text="J = 3 v").click()
    assert page.inner_text("#equation") == "J = 3 v"


def test_pan_and_zoom(show):
    page = show(tg.draw(deep_net([2, 4, 1])[0]))
    x, _, width = whole = view(page)
    press(page, "Shift+ArrowRight")
    assert view(page)[0] > x and page.input_value("#slider") == "0"
    press(page, "+")
    assert view(page)[2] == pytest.approx(width / 1.25)
    press(page, "0")
    assert view(page) == pytest.approx(whole)

    card = page.locator("svg text", has_text="A1 = tanh(Z1)")
    before = card.bounding_box()
    page.mouse.move(600, 300)
    page.mouse.down()
    page.mouse.move(700, 350)
    page.mouse.up()
    after = card.bounding_box()
    assert (after["x"] - before["x"], after["y"] - before["y"]) == pytest.approx((100, 50), abs=1)
    page.mouse.wheel(0, -400)
    page.wait_for_function(f"view.width < {0.6 * width}")


@pytest.mark.parametrize("detail", ["ops", "equations", "layers"])
def test_every_step_of_a_loop_is_ringed_and_in_view_when_zoomed_in(show, detail):
    page = show(tg.draw(rnn(5), detail))
    press(page, "+", "+", "+")
    stage = page.locator("#stage").bounding_box()
    while page.is_enabled("#next"):
        press(page, "ArrowRight")
        ring = page.locator("#ring").bounding_box()
        assert 0 < ring["x"] + ring["width"] / 2 < stage["width"]
        assert 0 < ring["y"] + ring["height"] / 2 - stage["y"] < stage["height"]


def test_a_long_picture_is_enlarged_for_stepping(show):
    page = show(tg.draw(rnn(12), fold=False))
    assert page.evaluate("pixel()") > 2
    press(page, "ArrowRight")
    assert page.evaluate("pixel()") == pytest.approx(1, abs=0.01)


def test_names_appear_as_typed(show):
    page = show(tg.draw(awkwardly_named()))
    seen = set()
    while page.is_enabled("#next"):
        press(page, "ArrowRight")
        seen.update(numbers(page))
    drawn = {text.replace("\xa0", " ") for text in page.locator("svg text").all_text_contents()}
    assert set(AWKWARD_NAMES) <= seen & drawn


SPILLING_TEXT = """[...document.querySelectorAll(".node text")].filter((text) => {
    const { x, y, width, height } = text.getBBox();
    const middle = new DOMPoint(x + width / 2, y + height / 2);
    const patches = [...text.closest(".node").querySelectorAll("path")];
    const patch = patches.findLast((path) => path.isPointInFill(middle))?.getBBox();
    return patch && (x < patch.x || x + width > patch.x + patch.width);
}).map((text) => text.textContent)"""


@pytest.mark.parametrize("detail", ["equations", "layers"])
def test_text_stays_inside_its_box_in_the_browsers_fonts(show, detail):
    for cost in [deep_net([2, 4, 1])[0], rnn(200), cnn()[1], awkwardly_named()]:
        page = show(tg.draw(cost, detail))
        assert page.evaluate(SPILLING_TEXT) == []
    page.add_style_tag(content="text { font-size: 20px }")
    assert page.evaluate(SPILLING_TEXT)  # so the check can fail
