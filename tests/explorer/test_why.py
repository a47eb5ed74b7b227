"""The steps that ask why, in Chromium: heads, patching, sources and neurons."""

import numpy as np
import pytest
import small_runs
import tiny
from looked_into import PROMPT, saved, serving

import mlxgpt
from mlxgpt import reference
from mlxgpt.model.build import weights_of

from .browsing import numbers, opened, press, settled, texts

pytestmark = [pytest.mark.oracle, pytest.mark.slow]


def logits_without(model, ids, *heads):
    """In NumPy, with the columns of the output matrix that these heads write through at zero."""
    weights, width = dict(model.weights), model.config.head_width
    for layer, head in heads:
        output = weights[name := f"blocks.{layer - 1}.attention.output.weight"].copy()
        output[:, (head - 1) * width : head * width] = 0
        weights[name] = output
    return reference.logits(weights, model.config, ids)[-1]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("why") / "model", "gpt2")


def test_a_click_switches_a_head_off_and_the_odds_follow(page, model):
    ids, (king, cat) = model.tokenizer.encode(PROMPT), model.tokenizer.encode(" king cat")
    press(page, "9")
    page.fill("#expect", "king ")
    page.fill("#rather-than", "cat")
    whole = logits_without(model, ids)
    assert "␣king rather than ␣cat" in settled(page).text_content("#choice-caption")

    page.check("#measure-ablated")
    changes = [logits_without(model, ids, (l, h)) - whole for l in (1, 2) for h in (1, 2, 3)]  # noqa: E741
    expected = [change[king] - change[cat] for change in changes]
    assert numbers(settled(page), "#effects button") == pytest.approx(expected, abs=0.006)

    for clicked, off in [("2-3", [(2, 3)]), ("1-1", [(2, 3), (1, 1)]), ("2-3", [(1, 1)])]:
        page.click(f"#effect-{clicked}")
        shown = numbers(settled(page), "#switched .row:not(.heading) .figure")[:4]
        odds = [reference.softmax(x) for x in (whole, logits_without(model, ids, *off))]
        assert shown == pytest.approx([100 * x[t] for t in (king, cat) for x in odds], abs=0.06)
        assert page.locator("#effects [aria-pressed=true]").count() == len(off)
    page.click("#all-on")
    assert settled(page).locator("#effects [aria-pressed=true]").count() == 0

    page.fill("#rather-than", "king")
    page.click("#language")
    assert "最初のトークンが同じ" in settled(page).text_content("#heads-note")


def test_patching_shows_what_the_python_call_finds(page, model):
    other = PROMPT.replace("king", "queen")
    press(page, "9")
    page.click("#copy-prompt")
    assert "are the same" in settled(page).text_content("#patch-note")
    page.fill("#other", "the")
    assert "and 1 tokens" in settled(page).text_content("#patch-note")
    assert page.is_hidden("#patch-table")
    page.fill("#other", other)
    restored = 100 * np.array(mlxgpt.inspect_patch(model.folder, PROMPT, other)["restored"])
    assert numbers(settled(page), "#patch-table td") == pytest.approx(restored.T.ravel(), abs=0.51)
    assert texts(page, "#patch-table .differs") == ["␣king → ␣queen"]


def test_a_large_model_measures_its_heads_only_when_asked(browser, model, monkeypatch):
    monkeypatch.setattr("mlxgpt.explorer.answers.SMALL_MODEL", 1000)
    with serving(model.folder) as server, opened(browser, server.url) as page:
        press(page, "9")
        assert page.is_hidden("#effects")
        page.click("#rank-heads")
        assert settled(page).is_visible("#effects") and page.is_hidden("#rank-heads")
        press(page, "0")
        assert "not known" in page.text_content("#source-note") and page.is_hidden("#find-source")


def test_a_text_is_traced_to_its_line_and_a_neuron_to_its_passages(browser, tmp_path):
    text, folder = (
        small_runs.write_text(tmp_path, tiny.text(200).replace("猫", "Tom")),
        tmp_path / "run",
    )
    small_runs.train(text, folder, steps=3, preset="mini")
    lines, trained = text.read_text().splitlines(), mlxgpt.load(folder)
    prompt = "\n".join(lines[4:6])
    with serving(folder, prompt) as server, opened(browser, server.url) as page:
        press(page, "0")
        assert not (folder / "source-index").exists()
        page.click("#find-source")
        assert texts(settled(page), "#matches .written")[0] == prompt
        assert texts(page, "#matches .caption")[0].endswith(f"{text.name}, line 5")

        weights = {name: np.array(w, float) for name, w in weights_of(trained.network).items()}

        def activations(ids):
            x = reference.activations(weights, trained.config, ids)["embedded"]
            read = reference.layer_norm(weights, "blocks.0.attention_norm", x)
            x = x + reference.self_attention(weights, "blocks.0.attention", read, trained.config)[0]
            read = reference.layer_norm(weights, "blocks.0.mlp_norm", x)
            return reference.gelu(reference.linear(weights, "blocks.0.mlp.up", read))

        own = activations(trained.tokenizer.encode(prompt)[-trained.config.context :])[-1]
        shown = numbers(page, "#neurons small")
        assert shown == pytest.approx(np.sort(own)[::-1][: len(shown)], abs=0.006)
        page.check(f"#neuron-{own.argmax() + 1}")
        peaks = []
        for passage in settled(page).locator("#passages .passage").all():
            spelled = "".join(texts(passage, ".token")).replace("␣", " ").replace("\\n", "\n")
            line = int(passage.locator(".caption").text_content().rpartition(" ")[2])
            assert "\n".join(lines[line - 1 :]).find(spelled) in range(len(lines[line - 1]) + 1)
            peaks.append(activations(trained.tokenizer.encode(spelled))[1:, own.argmax()].max())
        assert len(peaks) == 6 and peaks == pytest.approx(sorted(peaks, reverse=True), abs=1e-5)


def test_each_part_of_the_diagram_leads_to_its_step(page):
    steps = ["tokens", "embeddings", "attention", "origins", "lens", "next"]
    assert "repeated in 2 layers" in page.text_content("#pass-diagram")
    for part, step in zip(page.locator("#pass-diagram a").all(), steps, strict=True):
        part.click()
        page.wait_for_selector(f"#{step}-link[aria-current=true]")


def test_a_model_without_attention_offers_no_heads(browser, tmp_path):
    model = saved(tmp_path / "model", "mlp", window=3)
    with serving(model.folder) as server, opened(browser, server.url) as page:
        press(page, "9", "0")
        assert "no attention heads" in page.text_content("#why-lead") and page.is_hidden("#expect")


def test_a_saved_page_has_the_heads_and_survives_being_saved_again(browser, model, tmp_path):
    path = tmp_path / "page.html"
    small_runs.command("explore", "--model", model.folder, "--prompt", PROMPT, "--save", path)
    with opened(browser, path.as_uri()) as page:
        page.locator("#nearest button").last.click()
        small_runs.command("explore", "--model", model.folder, "--prompt", "her", "--save", path)
        page.reload()
        press(settled(page), "9")
        heads = mlxgpt.inspect_heads(model.folder, "her")["heads"]
        expected = sorted(head["direct"] for head in heads)
        assert sorted(numbers(page, "#effects button")) == pytest.approx(expected, abs=0.006)
