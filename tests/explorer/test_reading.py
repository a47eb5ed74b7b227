"""The page can be read: at any length and depth, on a tablet, in Japanese, and when saved."""

import numpy as np
import pytest
import small_runs
from looked_into import PROMPT, ask, cosine, saved, serving

from mlxgpt import reference
from mlxgpt.store.run import Run
from tokenizer import Tokenizer

from .browsing import numbers, opened, press, settled, texts

pytestmark = [pytest.mark.oracle, pytest.mark.slow]

PROJECTOR = dict(width=1024, height=768)
JAPANESE = "吾輩は猫である。名前はまだ無い。どこで生れたかとんと見当がつかぬ。"
# The texts of a drawing that reach outside it, or are too small to read.
UNREADABLE = """drawing => {
  const frame = drawing.getBoundingClientRect();
  return [...drawing.querySelectorAll("text")].filter((text) => {
    const box = text.getBoundingClientRect(), { a, b } = text.getScreenCTM();
    const size = parseFloat(getComputedStyle(text).fontSize) * Math.hypot(a, b);
    const inside = box.left >= frame.left - 1 && box.right <= frame.right + 1
      && box.top >= frame.top - 1;
    return text.textContent && (!inside || size < 11.5);
  }).map((text) => text.textContent);
}"""


def box(page, selector):
    return page.eval_on_selector(selector, "element => element.getBoundingClientRect().toJSON()")


def test_a_weight_can_be_read_at_any_length(browser, tmp_path):
    model = saved(tmp_path / "model", context=70)
    prompt = " ".join([PROMPT] * 12)
    weights = model.activations(model.tokenizer.encode(prompt)[-64:])["blocks.0.attention"][0]
    with serving(model.folder, prompt) as server, opened(browser, server.url) as page:
        press(page, "3")
        assert numbers(page, "#reading small") == pytest.approx(100 * weights[-1], abs=0.51)
        row = page.locator("#heat .row-area").nth(40).bounding_box()
        key = weights[40].argmax()
        page.mouse.move(row["x"] + (key + 0.5) * row["width"] / 41, row["y"] + row["height"] / 2)
        assert f" {weights[40, key]:.1%} " in page.text_content("#heat-caption")


def test_japanese_labels_and_a_long_name_fit_a_projector(browser, tmp_path):
    tokenizer = Tokenizer.train([JAPANESE, *JAPANESE.split("。")] * 2, 345)
    model = saved(tmp_path / ("吾輩は猫である-" * 8), tokenizer=tokenizer, context=64, step=12_000)
    settings = dict(locale="ja", viewport=PROJECTOR)
    with serving(model.folder) as server, opened(browser, server.url, **settings) as page:
        step, brand = box(page, "#run-step"), box(page, ".brand")
        assert "12,000" in page.text_content("#run-step") and step["right"] <= brand["right"] + 1
        for prompt in (JAPANESE, JAPANESE + "猫が鼠を追う", JAPANESE * 30):
            page.fill("#prompt", prompt)
            assert settled(page).eval_on_selector("#heat", UNREADABLE) == []
            assert page.text_content("#heat .chosen-label")


@pytest.mark.parametrize(("width", "height"), [(768, 1024), (1180, 820)])
def test_a_tablet_opens_at_the_first_step(browser, model, width, height):
    viewport = dict(width=width, height=height)
    with serving(model.folder) as server, opened(browser, server.url, viewport=viewport) as page:
        assert page.evaluate("scrollY") == 0
        assert box(page, "#tokens-title")["top"] >= box(page, "header")["bottom"]
        assert page.get_attribute("#tokens-link", "aria-current") == "true"


def test_thirty_layers_fit_the_screen_and_the_last_can_be_reached(browser, tmp_path):
    model = saved(tmp_path / "model", "llama", layers=30, width=36, heads=9, kv_heads=3)
    ids = model.tokenizer.encode(PROMPT)
    with serving(model.folder) as server, opened(browser, server.url, viewport=PROJECTOR) as page:
        assert "RoPE" in page.text_content("#positions-lead")
        assert page.locator("#position-numbers").count() == 0
        press(page, "3")
        page.check("#head-29-8")
        row = model.activations(ids)["blocks.29.attention"][8, -1]
        assert numbers(settled(page), "#reading small") == pytest.approx(100 * row, abs=0.51)
        assert "share 3 sets" in page.text_content("#heads-caption")
        assert box(page, "#head-29-8")["width"] >= 20
        shown = {"3": ["#heat", "#reading"], "4": ["#lens-table thead", "#lens-table tfoot"]}
        for key, selectors in (shown | {"7": ["#gradient-layers", "#rate"]}).items():
            press(page, key)
            for selector in selectors:
                page.wait_for_selector(selector)
                assert 0 < box(page, selector)["top"] < box(page, selector)["bottom"] <= 768
        for caption in ("heads", "lens"):
            assert "Scroll up" in page.text_content(f"#{caption}-frame-more")
        assert page.locator("#gradient-layers .layer").count() == 30
        assert page.evaluate("document.documentElement.scrollWidth") <= 1024


def test_the_list_says_what_it_is_nearest_to_and_a_clicked_token_stays_itself(page, model):
    page.fill("#word", "king")
    page.fill("#minus", "man")
    assert texts(settled(page), "#nearest .heading span")[0] == "Nearest to ␣king"
    assert page.is_visible("#unfinished-analogy")
    assert page.get_attribute("#plus", "placeholder") == "plus"

    page.fill("#prompt", "\n")
    page.click("#whole-map")
    page.click("#look-up-10")
    page.fill("#minus", "man")
    page.fill("#plus", "cat")
    assert texts(settled(page), "#nearest .heading span")[0] == r"Nearest to \n − ␣man + ␣cat"
    vector = model.embedding("\n") - model.embedding(" man") + model.embedding(" cat")
    best = np.sort(cosine(model.weights["tokens.weight"], vector))[::-1][:10]
    assert numbers(page, "#nearest button .figure") == pytest.approx(best, abs=0.006)
    assert page.is_hidden("#unfinished-analogy")


def test_the_arrows_choose_a_token_after_a_click_on_the_switch(page):
    page.click("#trained")
    press(page, "ArrowLeft")
    assert page.is_checked("#trained")
    assert texts(page, "#token-choices label:has(:checked) .token") == ["␣on"]


def test_a_saved_page_names_the_token_that_it_draws(browser, model, tmp_path):
    path = tmp_path / "page.html"
    small_runs.command("explore", "--model", model.folder, "--prompt", PROMPT, "--save", path)
    probs = reference.softmax(model.logits(model.tokenizer.encode(PROMPT))[-1])
    rare = min(range(ord("a"), ord("z")), key=probs.__getitem__)
    with opened(browser, path.as_uri()) as page:
        page.evaluate(f"Math.random = () => {probs[:rare].sum() + probs[rare] / 2}")
        page.click("#draw")
        assert f"picked {chr(rare)}," in settled(page).text_content("#drawn")
        assert page.text_content("#so-far") == PROMPT + chr(rare)
        assert page.is_visible("#candidates .others.drawn") and page.is_hidden("#undo")


def test_signs_are_explained_where_they_appear(browser, model):
    with serving(model.folder, "") as server, opened(browser, server.url) as page:
        assert "empty" in page.text_content("#token-count") and page.is_hidden("#tokens-signs")
        assert "The ? is" in page.text_content("#lens-caption")
        page.fill("#prompt", "は\ufffd")
        press(page, "Escape", "7")
        page.wait_for_selector("#learning-signs")
        assert "empty" not in page.text_content("#token-count")
        for step in ("tokens", "embeddings", "attention", "lens", "learning"):
            assert "A fraction" in page.text_content(f"#{step}-signs")
        assert "no whole character" in page.text_content("#next-signs")
        guesses = [cell["label"] for row in ask(server, "forward")["lens"] for cell in row]
        assert any("…)" in label for label in guesses)
        page.fill("#prompt", PROMPT)
        assert "not yet settled" in settled(page).text_content("#lens-signs")


def test_training_shows_a_sample_of_step_0_that_has_no_scores(browser, tmp_path):
    folder = tmp_path / "run"
    small_runs.train(small_runs.write_text(tmp_path), folder, steps=1)
    (folder / "metrics.jsonl").unlink()
    Run(folder).log({"step": 0, "scores": {}, "text": "<i>\ufffd"})
    with serving(folder) as server, opened(browser, server.url) as page:
        assert texts(page, "#samples span") == ["0", "<i>\ufffd"] and page.is_visible("#samples")
        assert "no whole character" in page.text_content("#training-signs")
