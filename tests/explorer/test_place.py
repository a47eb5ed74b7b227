"""Nothing is hidden without a hint, the reader's place is kept, and the page does not mislead."""

import numpy as np
import pytest
import small_runs
from looked_into import PROMPT, busy, saved, serving

from mlxgpt.store.run import Run
from tokenizer import Tokenizer

from .browsing import ids_shown, numbers, opened, press, settled, texts

pytestmark = [pytest.mark.oracle, pytest.mark.slow]

# The boxes that scroll, but have no caption that says so.
UNHINTED = """() => [...document.querySelectorAll("main :not(textarea)")].filter((box) => {
  const scrolls = /auto|scroll/.test(getComputedStyle(box).overflow);
  const hides = box.scrollWidth > box.clientWidth + 6 || box.scrollHeight > box.clientHeight + 6;
  return scrolls && hides && !document.getElementById(`${box.id}-more`)?.textContent;
}).map((box) => box.id)"""


def is_at(page, step):
    top, header = (settled(page).locator(name).bounding_box() for name in (f"#{step}", "header"))
    return top["y"] == pytest.approx(header["height"], abs=10)


@pytest.mark.parametrize(("width", "height"), [(1024, 768), (768, 1024)])
def test_ten_tokens_fit_and_whatever_scrolls_says_so(browser, tmp_path, width, height):
    model, size = saved(tmp_path / "model", context=70), dict(width=width, height=height)
    prompt = PROMPT + " the queen forgets"
    with (
        serving(model.folder, prompt) as server,
        opened(browser, server.url, viewport=size) as page,
    ):
        assert len(ids_shown(page)) == 10
        assert page.eval_on_selector("#lens-frame", "box => box.scrollWidth <= box.clientWidth")
        page.fill("#prompt", prompt * 6)
        press(page, "Escape", "7", "9", "0")
        assert page.evaluate(UNHINTED) == []
        assert page.text_content("#lens-frame-more") == "Scroll left to see more."
        page.eval_on_selector("#lens-frame", "box => box.scrollLeft = 0")
        page.wait_for_selector("#lens-frame-more:has-text('Scroll right to')")


def test_a_thumbnail_keeps_a_column_that_is_thinner_than_a_pixel(browser, tmp_path):
    model = saved(tmp_path / "model", context=70, heads=12)
    prompt = " ".join([PROMPT] * 12)
    weights = model.activations(model.tokenizer.encode(prompt)[-64:])["blocks.0.attention"][0]
    with serving(model.folder, prompt) as server, opened(browser, server.url) as page:
        room, alphas = page.eval_on_selector(
            "#heads canvas",
            """canvas => {
              const pen = canvas.getContext("2d");
              const { data } = pen.getImageData(0, 0, canvas.width, canvas.height);
              return [canvas.clientWidth, [...data].filter((_, at) => at % 4 == 3)];
            }""",
        )
    side = round(len(alphas) ** 0.5)
    assert side <= room < 64
    shown, pixel = np.reshape(alphas, (side, side)), np.arange(64) * side // 64
    assert (shown[np.ix_(pixel, pixel)] >= 255 * weights**0.6 - 1).all()


def test_the_newest_sample_comes_first_and_whole(browser, tmp_path):
    folder = tmp_path / "run"
    small_runs.train(small_runs.write_text(tmp_path), folder, steps=1)
    for step in range(2, 30):
        Run(folder).log({"step": step, "scores": {}, "text": "line\n" * 12 + "end"})
    with serving(folder) as server, opened(browser, server.url) as page:
        press(page, "8")
        newest = page.locator("#samples label:has(:checked)").bounding_box()
        assert numbers(page, "#samples .figure")[0] == 29
        assert 0 < newest["y"] < newest["y"] + newest["height"] < page.viewport_size["height"]


def test_back_and_forward_return_to_the_steps_that_were_visited(page):
    for step in ("embeddings", "lens", "parameters"):
        page.click(f"#{step}-link")
    for move, step in [
        (page.go_back, "lens"),
        (page.go_back, "embeddings"),
        (page.go_forward, "lens"),
    ]:
        move()
        page.wait_for_selector(f"#{step}-link[aria-current=true]")
        assert is_at(page, step)
    page.go_back()
    page.go_back()
    page.wait_for_function("() => scrollY === 0")


@pytest.mark.parametrize(("key", "step"), [("1", "tokens"), ("6", "parameters"), ("0", "origins")])
def test_a_reload_returns_to_the_step_and_the_token(page, key, step):
    press(page, "ArrowLeft", key)
    page.reload()
    assert is_at(page, step)
    assert texts(page, "#token-choices label:has(:checked) .token") == ["␣on"]


def test_a_reload_returns_to_a_step_that_was_scrolled_to(page):
    press(page, "2")
    page.eval_on_selector("#next", "step => step.scrollIntoView()")
    page.wait_for_url("**#next")
    page.reload()
    assert is_at(page, "next")


def test_ctrl_z_takes_back_one_of_five_draws_that_still_wait(browser, model):
    with serving(model.folder, "my cat") as server, opened(browser, server.url) as page:
        with busy(server):
            for key in [*"ddddd", "ControlOrMeta+z"]:
                page.keyboard.press(key)
        assert len(ids_shown(page)) == 2 + 4


def test_a_drawn_special_token_survives_typing(browser, tmp_path):
    tokenizer = Tokenizer([], "gpt2", ["<|im_end|>"])
    model = saved(tmp_path / "model", tokenizer=tokenizer)
    with serving(model.folder, "a") as server, opened(browser, server.url) as page:
        page.evaluate("Math.random = () => 1 - 1e-12")
        press(page, "d", "/", "End", "b")
        assert ids_shown(page) == [ord("a"), 256, ord("b")]
        assert "special token" in page.text_content("#token-count")


@pytest.mark.parametrize(
    ("typed", "heading"),
    [
        ("king ", "␣king"),
        ("\u3000king", "␣king"),
        ("king - man + cat", "␣king − ␣man + ␣cat"),
        ("king+cat−man ", "␣king − ␣man + ␣cat"),
        ("king - man", "␣king"),
        ("C++", "C++"),
    ],
)
def test_a_word_or_a_sum_is_read_as_it_was_meant(page, typed, heading):
    page.fill("#word", typed)
    assert texts(settled(page), "#nearest .heading span")[0] == f"Nearest to {heading}"
    assert page.is_visible("#unfinished-analogy") == (typed == "king - man")


def test_the_page_says_how_the_untrained_weights_came_about(page, browser, tmp_path):
    press(page, "t")
    assert "random weights" in page.text_content("#model-name")
    sizes = dict(preset="modern", width=32, layers=2, heads=2, steps=1)
    for name, helped in {"plain": False, "helped": True}.items():
        small_runs.train(
            small_runs.write_text(tmp_path), tmp_path / name, induction_head=helped, **sizes
        )
        with serving(tmp_path / name) as server, opened(browser, server.url) as own:
            assert ("set by hand" in own.text_content("#attention-lead")) == helped
            assert ("They started at random" in own.text_content("#parameters-lead")) != helped
