"""The API as a notebook uses it."""

import math
from pathlib import Path

import exported
import mlx.core as mx
import needs
import numpy as np
import published
import pytest
import tiny
from small_runs import (  # noqa: F401
    Listener,
    command,
    final_bits,
    refusal,
    report,
    steps_saved,
    unhurried,
)

import mlxgpt

pytestmark = pytest.mark.usefixtures("on_cpu", "unhurried")

GPT = Path(__file__).parents[1] / "fixtures/checkpoints/modern"
TEXTS = [*published.TEXTS, "a", "the king"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("text.txt").write_text(tiny.text(60))


def train(*files, **options):
    return mlxgpt.train(*files, **tiny.OPTIONS | dict(steps=4) | options)


@pytest.mark.slow
def test_texts_lists_of_paths_and_numpy_numbers_give_the_same_run():
    plain = train("text.txt", learning_rate=0.01, seed=2).run
    numbers = dict(
        learning_rate=np.logspace(-2, -1, 2)[0], seed=np.arange(3)[2], memory=np.float32(4)
    )
    for files, more in [
        ([[Path("text.txt")]], {}),
        ([Path().glob("*.txt")], {}),
        ([], {"texts": tiny.text(60)}),
    ]:
        assert final_bits(train(*files, **numbers, **more).run) == final_bits(plain)
    model = mlxgpt.load(plain)
    assert mlxgpt.evaluate(
        model, texts=np.array([tiny.text(60)]), context=np.int8(9)
    ) == mlxgpt.evaluate(model, ["text.txt"], context=9)
    assert model.generate(np.array(["a"]), max_tokens=np.int64(3), temperature=np.float16(0)) == [
        model.generate("a", max_tokens=3, temperature=0)
    ]


def test_rows_in_memory_are_examples():
    rows = ({"text": f"day {n}", "label": np.int64(n % 2)} for n in range(20))
    run = mlxgpt.finetune(GPT, texts=rows, steps=2).run
    assert mlxgpt.classify(run, "day 3")[0].label in ("0", "1")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: train(3), "One of the files is 3"),
        (lambda: train([]), "list of files is empty"),
        (lambda: train("text.txt", preset=3), "preset is 3"),
        (lambda: train("text.txt", steps="9"), "steps is '9'"),
        (lambda: train("text.txt", out=1), "out is 1"),
        (lambda: train("text.txt", on_event="print"), "a function"),
        (lambda: train("text.txt", loss="mine"), "a function"),
        (lambda: train("text.txt", lerning_rate=1), "Did you mean learning_rate"),
        (lambda: train("text.txt", texts="a"), "not both"),
        (lambda: train(texts=[1]), "texts"),
        (lambda: mlxgpt.load(3), "model is 3"),
        (lambda: mlxgpt.load(GPT).generate(3), "prompt is 3"),
        (lambda: mlxgpt.load(GPT).generate("a", stop=3), "stop is 3"),
        (lambda: mlxgpt.load(GPT).score([b"a"]), "texts is"),
        (lambda: mlxgpt.load(GPT).embed("🙂" * 9), "Cut it"),
        (lambda: mlxgpt.load(GPT).logits("abc"), "ids is"),
        (lambda: mlxgpt.export(GPT, None), "out is None"),
        (lambda: mlxgpt.evaluate_task(GPT, "a.csv", labels=["x"]), "a dictionary"),
        (lambda: mlxgpt.compare(plot=3), "plot is 3"),
    ],
)
def test_a_wrong_type_is_an_mlxgpt_error(call, cause):
    with pytest.raises(mlxgpt.MlxgptError, match=cause):
        call()


def test_a_bar_is_drawn_only_on_request(capsys):
    train("text.txt")
    assert capsys.readouterr() == ("", "")
    train("text.txt", progress=True, on_event=(heard := Listener()))
    last = "━" * 20 + f" 100% step 4, loss {heard.losses[4]:.3f}; held out"
    assert last in capsys.readouterr().err


@pytest.mark.parametrize("kind", [mlxgpt.Stepped, mlxgpt.Evaluated])
def test_a_callback_stops_a_run_cleanly(kind):
    def stop(event):
        if isinstance(event, kind) and event.step >= 3:
            raise mlxgpt.StopTraining

    stopped = train("text.txt", steps=20, on_event=stop)
    assert not stopped.finished and steps_saved(stopped.run) == [stopped.step] < [8]
    mlxgpt.train(out=stopped.run, resume=True)
    assert final_bits(stopped.run) == final_bits(train("text.txt", steps=20).run)


def test_a_loss_of_ones_own_is_trained_with_and_scores_stay_comparable():
    def doubled(logits, targets):
        return 2 * (
            mx.logsumexp(logits, -1) - mx.take_along_axis(logits, targets[..., None], -1)[..., 0]
        )

    result = train("text.txt", loss=doubled)
    assert result.initial_loss == pytest.approx(2 * math.log(280), abs=0.1)
    assert result.scores["loss"] == pytest.approx(mlxgpt.evaluate(result.run)["loss"], abs=1e-4)
    assert "its own loss, doubled" in refusal("train", "--resume", "--steps=6")
    assert mlxgpt.train(out=result.run, resume=True, steps=6, loss=doubled).step == 6
    with pytest.raises(mlxgpt.MlxgptError, match="Do not take their mean"):
        train("text.txt", loss=lambda logits, targets: logits.mean())


@pytest.mark.oracle
@pytest.mark.parametrize("name", ["llama3", "qwen3"])
def test_scores_vectors_and_activations_are_those_of_transformers(name):
    torch, (theirs, tokenizer) = needs.module("torch"), published.save(name, "model")
    theirs.set_attn_implementation("eager")
    ours = mlxgpt.load("model")
    scores, means, lasts = ours.score(TEXTS), ours.embed(TEXTS), ours.embed(TEXTS, pooling="last")
    for number, text in enumerate(TEXTS):
        with torch.no_grad():
            ids = torch.tensor(
                [[tokenizer.bos_token_id, *tokenizer.encode(text, add_special_tokens=False)]]
            )
            logs = theirs(ids).logits[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None])[:, 0]
            seen = theirs(
                torch.tensor([tokenizer.encode(text)]),
                output_hidden_states=True,
                output_attentions=True,
            )
        np.testing.assert_allclose(scores[number].log_probs, logs, atol=1e-4)
        assert scores[number].log_prob == pytest.approx(float(logs.sum()), abs=1e-3)
        np.testing.assert_allclose(means[number], seen.hidden_states[-1][0].mean(0), atol=1e-4)
        np.testing.assert_allclose(lasts[number], seen.hidden_states[-1][0, -1], atol=1e-4)
        found = ours.activations(text)
        np.testing.assert_allclose(found.attention, torch.cat(seen.attentions), atol=1e-4)
        # transformers gives its last state after the final norm.
        np.testing.assert_allclose(
            found.hidden_states[:-1], torch.cat(seen.hidden_states[:-1]), atol=1e-3
        )


def test_a_long_text_scores_as_in_eval_and_each_line_by_itself():
    model, lines = exported.model("gpt2"), ["=the king", "猫 sees"]
    (whole, empty), found = model.score([tiny.text(60), ""]), mlxgpt.evaluate(model, "text.txt")
    assert (len(whole.ids), empty.log_prob) == (found["tokens"], 0) and len(whole.ids) > 3 * 80
    assert -whole.log_probs.mean() == pytest.approx(found["loss"], abs=1e-4)
    Path("lines.txt").write_text("\r\n\r\n".join(lines), "utf-8-sig")
    words = ["eval", "lines.txt", "--each", "--model", mlxgpt.export(model, "out")]
    each = report(*words)["texts"]
    assert [row["log_prob"] for row in each] == pytest.approx(
        [s.log_prob for s in model.score(lines)]
    )
    assert command(*words).stdout.splitlines()[0].endswith("\t'=the king")
    assert command(*words, "--stride=2").exit_code == 2


def test_sample_reads_standard_input_and_line_ends_and_refuses_two_models():
    words = ["sample", "--model", GPT, "--seed=0", "--max-tokens=60"]
    whole = report(*words, "--prompt=my cat")["text"]
    assert report(*words, "--prompt=-", input="my cat")["text"] == whole
    assert (
        report(*words, "--prompt=my cat", "--stop=\\n")["text"] == whole.partition("\n")[0] != whole
    )
    assert "given 2 times" in command("sample", "--model=first", *words[1:]).stderr


def test_the_example_notebook_goes_from_text_to_a_plot(data_file):
    client, formats = needs.module("nbclient"), needs.module("nbformat")
    needs.module("ipykernel")
    data_file("tinyshakespeare.txt")
    notebook = formats.read(Path(__file__).parents[2] / "docs/ablation.ipynb", 4)
    client.NotebookClient(notebook, timeout=600, kernel_name="python3").execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    groups = mlxgpt.compare("ablation")
    assert [group.seeds for group in groups] == [[0, 1, 2]] * 2
