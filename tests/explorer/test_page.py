"""The explorer's page in headless Chromium: what it shows, against the NumPy reference."""

from contextlib import contextmanager

import needs
import numpy as np
import pytest
import small_runs
from looked_into import MARKUP, PROMPT, cosine, saved, serving

from mlxgpt import reference
from mlxgpt.store.run import Run
from tokenizer import Tokenizer

pytestmark = pytest.mark.oracle


@pytest.fixture(scope="module")
def browser():
    program = needs.program("chromium")
    with needs.module("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("page") / "model")


@pytest.fixture
def page(browser, model):
    with serving(model.folder) as server, opened(browser, server.url) as page:
        yield page


@contextmanager
def opened(browser, url, **settings):
    """Whatever a test does, the page must raise nothing and ask for nothing from elsewhere."""
    faults = []
    with browser.new_context(**{"reduced_motion": "reduce", "locale": "en"} | settings) as context:
        page = context.new_page()
        page.set_default_timeout(1000 * small_runs.PATIENCE)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog) or dialog.dismiss())
        page.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
        page.on("request", lambda sent: sent.url.startswith(url) or faults.append(sent.url))
        page.goto(url)
        yield settled(page)
    assert not faults


def settled(page):
    page.wait_for_selector("main[aria-busy=false]:not(:has([aria-busy=true]))")
    return page


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def numbers(page, selector):
    shown = (text.replace("−", "-").replace(",", "").strip("<%") for text in texts(page, selector))
    return [float(text) for text in shown if text]


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        settled(page)


def assert_softmax_shown(page, logits, temperature):
    probs = 100 * np.sort(reference.softmax(logits / temperature))[::-1]
    shown = numbers(page, "#candidates button .figure:nth-child(4), #candidates .others .figure")
    assert shown == pytest.approx([*probs[:10], probs[10:].sum()], abs=0.06)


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
    vector = page.text_content("#vector-numbers").replace("−", "-").strip("[], …").split(",")
    assert list(map(float, vector)) == pytest.approx(model.embedding(" day")[:3], abs=6e-4)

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
                settled(page).check("#untrained")
                assert "step 0" in settled(page).text_content("#model-name")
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
        assert f"{last['scores']['loss']:.2f}" in page.text_content("#curves .held-out text")
        assert page.text_content("#samples label:has(:checked) .written") == last["text"].strip()
        assert texts(settled(page), "#candidates .figure") != before


def test_a_problem_is_shown_and_goes_away(browser, model):
    with serving(model.folder) as server, opened(browser, server.url) as page:
        for prompt, remedy in ("a" * 4001, "4,000 characters"), ("a" * 200_000, "Shorten"):
            page.fill("#prompt", prompt)
            assert remedy in settled(page).text_content("#problem")
        page.fill("#prompt", "")
        assert settled(page).is_hidden("#problem")
        server.shutdown()
        server.server_close()
        page.wait_for_selector("#problem:has-text('no longer running')")
