"""The explorer's page in headless Chromium: what it shows, against the NumPy reference."""

import numpy as np
import pytest
import small_runs
from looked_into import (
    MARKUP,
    PROMPT,
    cosine,
    descended,
    gradient_by_differences,
    norm_of,
    saved,
    serving,
    token_losses,
)

from mlxgpt import reference
from mlxgpt.store.run import Run
from tokenizer import Tokenizer

from .browsing import assert_softmax_shown, numbers, opened, press, settled, texts

pytestmark = [pytest.mark.oracle, pytest.mark.slow]


def test_each_step_shows_what_numpy_finds(page, model):
    ids = model.tokenizer.encode(PROMPT)
    expected, count = model.activations(ids), len(ids)
    assert numbers(page, "#token-choices small") == ids
    assert texts(page, "nav code") == [
        f"[{count}]",
        f"[{count} × 24]",
        f"[2 × 3 × {count} × {count}]",
        f"[3 × {count} × 24]",
        f"[{model.config.vocab_size}]",
    ]
    token, place = model.embedding(" day"), model.weights["positions.weight"][count - 1]
    for name, vector in {"vector": token, "position": place, "input": token + place}.items():
        shown = page.text_content(f"#{name}-numbers").replace("−", "-").strip("[], …").split(",")
        assert list(map(float, shown)) == pytest.approx(vector[:3], abs=6e-4)

    page.check("#head-1-2")
    triangle = expected["blocks.1.attention"][2][np.tril_indices(count)]
    assert numbers(page, "#heat g text:not(:first-child)") == pytest.approx(
        100 * triangle, abs=0.51
    )

    sureness = np.concatenate([reference.softmax(each).max(axis=1) for each in model.lens(ids)])
    assert numbers(page, "#lens-table small") == pytest.approx(100 * sureness, abs=0.51)
    losses = -np.log(reference.softmax(expected["logits"])[range(count - 1), ids[1:]])
    assert numbers(page, "#lens-table tfoot tr:last-child td") == pytest.approx(losses, abs=0.006)

    for temperature in (1, 0.25, 3):
        page.fill("#temperature", str(temperature))
        assert_softmax_shown(page, expected["logits"][-1], temperature)
    assert numbers(page, "#parts .total .figure") == [sum(map(np.size, model.weights.values()))]


def test_a_learning_step_shows_what_finite_differences_find(browser, tmp_path):
    model = saved(tmp_path / "model", "gpt2", Tokenizer.train("aa", 256), width=6, mlp_width=5)
    prompt, weights, config = "the cat", model.weights, model.config
    ids = model.tokenizer.encode(prompt)
    grads, before = (
        gradient_by_differences(weights, config, ids),
        token_losses(weights, config, ids),
    )
    with serving(model.folder, prompt) as server, opened(browser, server.url) as page:
        press(page, "7")
        page.wait_for_selector("#odds .row")
        assert numbers(page, "#token-losses .tinted small") == pytest.approx(before, abs=0.006)
        parts = [norm_of(grads, piece) for piece in ("tokens", "positions", "attention", "mlp")]
        shown = numbers(page, "#gradient-parts .figure")
        assert [*shown[:4], shown[-1]] == pytest.approx([*parts, norm_of(grads)], rel=0.006)
        assert "more likely" in page.text_content("#update-outcome")

        for notch, outcome in (0, "hardly changes"), (8, "more likely"), (12, "too high"):
            page.fill("#rate", str(notch))
            [rate] = numbers(settled(page), "#rate-value")
            after = token_losses(descended(weights, grads, rate), config, ids)
            odds = 100 * np.exp(-np.stack([before, after], axis=1)).ravel()
            assert numbers(page, "#odds .row:not(.heading) .figure") == pytest.approx(
                odds, abs=0.06
            )
            assert f"{before.mean():.2f} → {after.mean():.2f}" in page.text_content(
                "#update-outcome"
            )
            assert outcome in page.text_content("#update-outcome")

        page.fill("#prompt", "a")
        assert "two tokens or more" in settled(page).text_content("#learning-note")
        assert page.get_attribute("#step", "data-freshness") == "stale"


def test_a_large_model_takes_a_step_only_when_asked_and_if_it_fits(browser, model, monkeypatch):
    monkeypatch.setattr("mlxgpt.explorer.answers.SMALL_MODEL", 1000)
    with serving(model.folder) as server, opened(browser, server.url) as page:
        press(page, "7")
        assert page.is_hidden("#step")
        page.click("#take-step")
        assert settled(page).is_visible("#odds") and page.is_hidden("#take-step")

        monkeypatch.setattr("mlxgpt.explorer.answers.memory_budget", lambda: 50_000)
        page.fill("#prompt", "the queen")
        assert settled(page).get_attribute("#step", "data-freshness") == "stale"
        page.click("#take-step")
        assert "only 50.0 kB can be used" in settled(page).text_content("#learning-note")


def test_picking_and_drawing_go_round_again(page, model):
    ids = model.tokenizer.encode(PROMPT)
    ids.append(np.argsort(-model.logits(ids)[-1])[2])
    page.click("#candidate-2")
    assert numbers(settled(page), "#token-choices small") == ids

    # The draw lands where the running sum of the probabilities passes the random number.
    page.evaluate("Math.random = () => 0.6")
    drawn = np.searchsorted(reference.softmax(model.logits(ids)[-1]).cumsum(), 0.6)
    page.click("#draw")
    assert numbers(settled(page), "#token-choices small") == [*ids, drawn]
    page.click("#undo")
    assert_softmax_shown(settled(page), model.logits(ids)[-1], 1)

    page.fill("#temperature", "0")
    page.click("#draw")
    assert numbers(settled(page), "#token-choices small")[-1] == model.logits(ids)[-1].argmax()


def test_the_step_being_read_stays_still_while_those_above_it_grow(page):
    press(page, "5")
    places = [page.locator(f"#{id}").bounding_box() for id in ("draw", "tokens")]
    press(page, "/", "End")
    page.keyboard.insert_text(" the queen forgets" * 6)
    after = [settled(page).locator(f"#{id}").bounding_box() for id in ("draw", "tokens")]
    assert after[0] == pytest.approx(places[0], abs=1.5)
    assert after[1]["height"] > places[1]["height"] + 20


def test_the_map_finds_neighbours_and_analogies(page, model):
    king, man, cat = map(model.embedding, (" king", " man", " cat"))
    for fields, vector in (
        ({"word": "king"}, king),
        (dict(minus="man", plus="cat"), king - man + cat),
    ):
        for field, word in fields.items():
            page.fill(f"#{field}", word)
        best = np.sort(cosine(model.weights["tokens.weight"], vector))[::-1][:10]
        assert numbers(settled(page), "#nearest button .figure") == pytest.approx(best, abs=0.006)
    page.fill("#word", "zq")
    assert "zq is 2 tokens" in settled(page).text_content("#nearest")
    page.click("#whole-map")
    assert "A flat shadow of 24 dimensions" in settled(page).text_content("#map-caption")


def test_the_keyboard_is_enough(page, model):
    press(page, "/", "ControlOrMeta+a")
    page.keyboard.type("my old dog 1")
    ids = model.tokenizer.encode("my old dog 1")
    press(page, "Escape", "ArrowLeft", "3", "Tab", "ArrowRight", "ArrowDown")
    assert page.url.endswith("#attention")
    assert "layer 2, head 2" in page.text_content("#reading-caption")
    row = model.activations(ids)["blocks.1.attention"][1, -2]
    assert numbers(page, "#reading small") == pytest.approx(100 * row, abs=0.51)

    press(page, "-", "-", "+")
    assert_softmax_shown(page, model.logits(ids)[-1], 0.9)
    press(page, "d")
    assert page.locator("#token-choices .chip").count() == len(ids) + 1
    press(page, "t")
    even = np.log(model.config.vocab_size)
    untrained = numbers(page, "#lens-table tfoot tr:last-child td")
    assert untrained == pytest.approx([even] * len(ids), abs=0.3)


def test_language_and_theme_follow_the_browser_and_can_be_switched(browser, model):
    narrow = dict(locale="ja", color_scheme="dark", viewport=dict(width=390, height=700))
    with serving(model.folder, "猫は") as server, opened(browser, server.url, **narrow) as page:
        root = page.locator("html")
        assert (root.get_attribute("lang"), root.get_attribute("data-theme")) == ("ja", "dark")
        assert "アテンション" in page.text_content("#attention-title")
        assert texts(page, "#token-choices .token")[-3:] == ["は⅓"] * 3
        assert root.evaluate("root => root.scrollWidth") <= 390
        for _ in range(2):
            assert not {"undefined", "NaN", "false"} & set(page.inner_text("body").split())
            page.click("#language")
        page.click("#language")
        page.click("#theme")
        assert (root.get_attribute("lang"), root.get_attribute("data-theme")) == ("en", "light")
        assert "Attention" in page.text_content("#attention-title")


def test_a_saved_page_works_alone_and_markup_stays_text(browser, tmp_path):
    tokenizer = Tokenizer.train([MARKUP] * 2, 330)  # so that one token is all the markup
    model, path = saved(tmp_path / "<i>model", tokenizer=tokenizer), tmp_path / "page.html"
    prompt = MARKUP + "<b>"
    small_runs.command("explore", "--model", model.folder, "--prompt", prompt, "--save", path)
    with serving(model.folder, prompt) as server:
        for url in (server.url, path.as_uri()):
            with opened(browser, url) as page:
                assert page.input_value("#prompt") == prompt
                assert texts(page, "#token-choices .token") == [MARKUP.replace(" ", "␣"), *"<b>"]
                page.fill("#temperature", "0.5")
                assert_softmax_shown(page, model.logits(tokenizer.encode(prompt))[-1], 0.5)
                page.locator("#nearest button").last.click()
                assert numbers(settled(page), "#nearest button .figure")[0] == 1
                page.click("#draw")
                press(settled(page), "7")
                page.wait_for_selector("#odds .token")
                page.check("#untrained")
                assert "random weights" in settled(page).text_content("#model-name")
                assert page.locator("img, i, main b").count() == 0
                assert page.is_hidden("#problem")


def test_a_fixed_window_model_says_that_it_has_no_attention(browser, tmp_path):
    model = saved(tmp_path / "model", "mlp", window=3)
    with serving(model.folder) as server, opened(browser, server.url) as page:
        assert "no attention" in page.text_content("#attention-lead") and page.is_hidden("#heat")
        assert_softmax_shown(page, model.logits(model.tokenizer.encode(PROMPT))[-1], 1)


def test_the_page_follows_a_run_as_it_trains(browser, tmp_path):
    text, folder = small_runs.write_text(tmp_path), tmp_path / "run"
    small_runs.train(text, folder, steps=40, on_event=small_runs.Listener(stop_at=2))
    with serving(folder) as server, opened(browser, server.url) as page:
        before = texts(page, "#candidates .figure")
        small_runs.train(text, folder, resume=True)
        page.wait_for_selector("#model-name:has-text('step 40')")
        last = Run(folder).history()[-1]
        settled(page)
        assert f"{last['scores']['loss']:.2f}" in page.text_content("#curves .held-out text")
        assert page.text_content("#samples label:has(:checked) .written") == last["text"].strip()
        assert texts(settled(page), "#candidates .figure") != before
        assert numbers(page, "#samples .figure")[-1] == 0
