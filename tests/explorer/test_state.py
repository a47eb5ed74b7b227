"""What the page shows belongs to its prompt and its model, whatever happens to the server."""

import shutil
from contextlib import ExitStack

import numpy as np
import pytest
import small_runs
from looked_into import PROMPT, busy, saved, serving, serving_again, suspended

import mlxgpt
from mlxgpt import reference
from tokenizer import Tokenizer

from .browsing import ODDS, assert_softmax_shown, ids_shown, numbers, opened, press, settled

pytestmark = [pytest.mark.oracle, pytest.mark.slow]

JAPANESE = "犬が猫を追う。猫が鼠を見る。鼠は米を食う。\n" * 60


def is_legible(page, selector):
    """Whether neither the element nor anything around it is faded."""
    return page.eval_on_selector(
        selector,
        """element => {
          while (element && getComputedStyle(element).opacity === "1") {
            element = element.parentElement;
          }
          return !element;
        }""",
    )


def greedily(model, ids, count):
    ids = list(ids)
    for _ in range(count):
        ids.append(int(model.logits(ids)[-1].argmax()))
    return ids


def recovered(page):
    page.wait_for_selector("#problem", state="hidden")
    return settled(page)


def test_what_is_done_while_the_server_is_stopped_is_answered_when_it_is_back(browser, model):
    with ExitStack() as running:
        server = running.enter_context(serving(model.folder))
        with opened(browser, server.url) as page:
            running.close()
            page.fill("#temperature", "0")
            page.fill("#prompt", "my cat")
            page.click("#draw")
            page.wait_for_selector("#problem:has-text('no longer running')")
            assert not is_legible(page, "#candidates") and is_legible(page, "#draw")

            running.enter_context(serving_again(model.folder, server))
            ids = greedily(model, model.tokenizer.encode("my cat"), 1)
            assert ids_shown(recovered(page)) == ids and is_legible(page, "#candidates")

            running.close()
            page.check("#untrained")
            page.fill("#temperature", "1")
            page.wait_for_selector("#problem:has-text('no longer running')")
            for panel in ("candidates", "heat", "lens-table", "map", "position-table"):
                assert not is_legible(page, f"#{panel}")

            running.enter_context(serving_again(model.folder, server))
            assert ids_shown(recovered(page)) == ids
            assert numbers(page, ODDS)[0] < 200 / model.config.vocab_size


def test_after_a_restart_the_page_asks_for_the_new_address_and_keeps_its_prompt(browser, model):
    with ExitStack() as running:
        old = running.enter_context(serving(model.folder))
        with opened(browser, old.url) as page:
            page.fill("#prompt", "my cat")
            running.close()
            new = running.enter_context(serving(model.folder, port=old.port))
            page.wait_for_selector("#problem:has-text('new address')")
            page.goto(new.url)
            assert ids_shown(page) == model.tokenizer.encode("my cat")


def test_a_suspended_server_is_reported_and_then_carries_on(browser, model):
    with serving(model.folder) as server, opened(browser, server.url) as page:
        with suspended(server):
            page.fill("#prompt", "my cat")
            page.wait_for_selector("#problem:has-text('not answering')")
            assert not is_legible(page, "#candidates")
        assert ids_shown(recovered(page)) == model.tokenizer.encode("my cat")


def test_another_model_on_the_same_port_is_given_the_text_and_not_the_ids(browser, model, tmp_path):
    other = saved(tmp_path / "other", "llama", Tokenizer.train(JAPANESE, 300), layers=1, seed=1)
    with ExitStack() as running:
        server = running.enter_context(serving(model.folder, "my"))
        with opened(browser, server.url) as page:
            page.check("#head-1-2")
            page.locator("#nearest button").first.click()
            # A draw of a token whose id means something else in the other vocabulary.
            [king] = model.tokenizer.encode(" king")
            probs = reference.softmax(model.logits(model.tokenizer.encode("my"))[-1])
            page.evaluate(f"Math.random = () => {probs[:king].sum() + probs[king] / 2}")
            page.click("#draw")
            assert ids_shown(page)[-1] == king

            running.close()
            running.enter_context(serving_again(other.folder, server))
            page.wait_for_selector("#model-name:has-text('other')")
            ids = other.tokenizer.encode("my king")
            assert ids_shown(recovered(page)) == ids and page.input_value("#prompt") == "my king"
            assert_softmax_shown(page, other.logits(ids)[-1], 1)
            assert page.input_value("#word") == "" and page.is_checked("#head-0-0")


def test_a_new_run_in_the_folder_replaces_all_that_was_shown_of_the_old(browser, tmp_path):
    folder = tmp_path / "run"
    small_runs.train(small_runs.write_text(tmp_path), folder, steps=3)
    with serving(folder, None) as server, opened(browser, server.url) as page:
        shutil.rmtree(folder)
        page.wait_for_selector("#notice:has-text('no longer in its folder')")
        small_runs.train(small_runs.write_text(tmp_path, JAPANESE), folder, steps=3)
        page.wait_for_selector("#notice", state="hidden")
        new, prompt = mlxgpt.load(folder), settled(page).input_value("#prompt")
        assert prompt and JAPANESE.startswith(prompt)
        ids = new.tokenizer.encode(prompt)
        assert ids_shown(page) == ids
        assert_softmax_shown(page, new.logits(ids)[-1].astype(np.float64), 1)


def test_five_quick_draws_give_five_tokens_each_from_its_own_odds(browser, model):
    with serving(model.folder, "my cat") as server, opened(browser, server.url) as page:
        page.evaluate("Math.random = () => 0.3")
        with busy(server):
            for _ in range(5):
                page.keyboard.press("d")
        ids = model.tokenizer.encode("my cat")
        for _ in range(5):
            ids.append(np.searchsorted(reference.softmax(model.logits(ids)[-1]).cumsum(), 0.3))
        assert ids_shown(page) == ids


def test_an_answer_that_comes_after_more_typing_is_not_drawn(browser, model):
    with serving(model.folder) as server, opened(browser, server.url) as page:
        with busy(server):
            page.fill("#prompt", "the queen")
            page.click("#draw")
            page.fill("#prompt", "her dog")
            page.wait_for_function("() => getComputedStyle(window.strip).opacity < 1")
        assert ids_shown(page) == model.tokenizer.encode("her dog")
        assert page.input_value("#prompt") == "her dog"


def test_ctrl_z_goes_back_through_draws_and_typing(page, model):
    assert page.is_disabled("#undo")
    press(page, "/", "End")
    page.keyboard.type(" one")
    typed = model.tokenizer.encode(PROMPT + " one")
    press(page, "Escape", "d", "d")
    drawn = ids_shown(page)
    assert len(drawn) == len(typed) + 2 and page.is_enabled("#undo")

    press(page, "ControlOrMeta+z")
    assert ids_shown(page) == drawn[:-1]
    press(page, "/", "ControlOrMeta+z")
    assert (page.input_value("#prompt"), ids_shown(page)) == (PROMPT + " one", typed)
    assert page.is_disabled("#undo")
    press(page, "ControlOrMeta+z")
    assert page.input_value("#prompt") == PROMPT + " "
    press(page, *["ControlOrMeta+Shift+z"] * 3)
    assert ids_shown(page) == drawn


def test_a_reload_keeps_the_text_the_settings_and_the_step(page):
    page.fill("#prompt", "her dog")
    page.fill("#temperature", "0.35")
    for button in ("draw", "language", "theme", "next-link"):
        page.click(f"#{button}")
    before = ids_shown(page), page.input_value("#prompt"), numbers(page, ODDS)
    page.reload()
    assert (ids_shown(page), page.input_value("#prompt"), numbers(page, ODDS)) == before
    root = page.locator("html")
    assert (root.get_attribute("lang"), root.get_attribute("data-theme")) == ("ja", "dark")
    assert page.input_value("#temperature") == "0.35"
    header = page.locator("header").bounding_box()["height"]
    assert page.locator("#next").bounding_box()["y"] == pytest.approx(header, abs=10)


def test_a_prompt_that_is_refused_dims_the_old_panels_and_says_why_in_either_language(page):
    for prompt in ("a" * 4001, "a" * 200_000):
        page.fill("#prompt", prompt)
        assert "4,000 characters" in settled(page).text_content("#problem")
        assert page.is_disabled("#draw")
        for panel in ("token-choices", "map", "heat", "lens-table", "candidates", "so-far"):
            assert not is_legible(page, f"#{panel}")

    page.click("#language")
    assert "4,000 文字" in page.text_content("#problem")
    page.eval_on_selector(  # This one the server refuses.
        "#prompt", r"box => (box.value = '\ud800', box.dispatchEvent(new InputEvent('input')))"
    )
    assert "サロゲート" in settled(page).text_content("#problem")
    page.fill("#prompt", "a")
    assert settled(page).is_hidden("#problem") and is_legible(page, "#candidates")
