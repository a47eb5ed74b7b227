"""Fine-tuning from end to end, and the commands that use its runs."""

import json
import shutil
from datetime import datetime

import chatting
import mlx.core as mx
import pytest
import tiny
from click.testing import CliRunner
from small_runs import Listener, final_bits
from written import write, write_all

import mlxgpt
from mlxgpt import MlxgptError
from mlxgpt.api.classify import classify
from mlxgpt.api.training import finetune
from mlxgpt.cli import main
from mlxgpt.jobs.adapt import adapted
from mlxgpt.model.build import weights_of
from mlxgpt.trainer.events import Stepped

pytestmark = pytest.mark.usefixtures("on_cpu")

LINES = [line.partition(" on day")[0] for line in tiny.text(300, seed=1).splitlines()]
QUICK = dict(batch_size=8, learning_rate=0.01, dropout=0.0)


def kind_of(line):
    return "cat" if "cat" in line else "other"


def run(*arguments, status=0, stdin=None):
    result = CliRunner().invoke(main, list(map(str, arguments)), stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr if status else result.stdout


def same_weights(first, second):
    first, second = weights_of(first.network), weights_of(second.network)
    return first.keys() == second.keys() and all(mx.array_equal(first[n], second[n]) for n in first)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A small model with no end-of-text token, and a file of each kind."""
    home = tmp_path_factory.mktemp("finetune")
    files = {
        "old.txt": tiny.text(),
        "text.txt": tiny.text(200).replace("on day", "at night"),
        "labels.tsv": "".join(f"{line}\t{kind_of(line)}\n" for line in LINES),
        "pairs.csv": "prompt,completion\n" + "".join(f"{x},{kind_of(x)}\n" for x in LINES),
    }
    for name, content in files.items():
        (home / name).write_text(content, encoding="utf-8")
    mlxgpt.train(home / "old.txt", out=home / "base", steps=60, **tiny.OPTIONS | dict(context=24))
    return home


@pytest.fixture(scope="module")
def labeller(home):
    return finetune(home / "base", home / "labels.tsv", out=home / "labeller", steps=120, **QUICK)


@pytest.fixture(scope="module")
def answerer(home):
    return finetune(home / "base", home / "pairs.csv", out=home / "answerer", steps=200, **QUICK)


def test_plain_text_is_learned_by_a_copy_and_scored_as_in_training(home, tmp_path):
    base = mlxgpt.load(home / "base")
    result = finetune(base, home / "text.txt", out=tmp_path / "run", steps=60, context=12, **QUICK)
    tuned = mlxgpt.load(result.run)
    before, after = (mlxgpt.evaluate(m, home / "text.txt", context=12) for m in (base, tuned))
    assert after["loss"] < before["loss"] - 0.5
    assert mlxgpt.evaluate(tuned)["loss"] == pytest.approx(result.scores["loss"], rel=1e-5)
    assert same_weights(base, mlxgpt.load(home / "base"))


def test_a_table_that_is_scored_as_plain_text_points_to_task(home):
    (home / "headed.tsv").write_text("text\tlabel\n" + (home / "labels.tsv").read_text())
    for name, pointed in [("headed.tsv", True), ("text.txt", False)]:
        notes = []
        mlxgpt.evaluate(mlxgpt.load(home / "base"), home / name, note=notes.append)
        assert any("--task" in note for note in notes) == pointed


def test_a_model_that_learned_pairs_answers_and_stops_by_itself(answerer, home):
    model = mlxgpt.load(answerer.run)
    for prompt in ("my cat sees the king", "her dog likes a queen"):
        assert model.generate(prompt, temperature=0) == f"{prompt}\n{kind_of(prompt)}"
    scores = json.loads(run("eval", "--model", answerer.run, "--json"))
    assert scores["loss"] == pytest.approx(answerer.best_scores["loss"], rel=1e-3)
    task = run("eval", "--model", answerer.run, "--task", home / "pairs.csv", "--json")
    assert json.loads(task)["accuracy"] > 0.9


def test_a_model_that_learned_labels_predicts_them(labeller, home):
    model = mlxgpt.load(labeller.run)
    found = classify(model, LINES)
    correct = sum(prediction.label == kind_of(prediction.text) for prediction in found)
    assert correct > 0.95 * len(LINES)
    assert classify(model, LINES[7])[0].probability == pytest.approx(found[7].probability, 1e-4)
    assert classify(model, []) == []
    assert mlxgpt.evaluate(model) == pytest.approx(labeller.best_scores, rel=1e-3)
    assert mlxgpt.evaluate(model, home / "labels.tsv")["correct"] == correct
    *lines, last = run("classify", home / "labels.tsv", "--model", labeller.run).splitlines()
    assert [line.split("\t")[::2] for line in lines] == [[p.label, p.text] for p in found]
    assert last.endswith(f"{correct} of 300")


def test_texts_without_labels_get_predictions_and_no_score(labeller):
    texts, model = ["my cat sees 猫", "a queen likes her dog"], ("--model", labeller.run, "--json")
    piped = json.loads(run("classify", "-", *model, stdin="\ufeff" + "\r\n\r\n".join(texts)))
    assert piped == json.loads(run("classify", "--text", texts[0], "--text", texts[1], *model))
    assert [prediction["label"] for prediction in piped["predictions"]] == ["cat", "other"]
    assert "accuracy" not in piped


@pytest.mark.parametrize("name", ["text.txt", "pairs.csv", "labels.tsv"])
def test_a_run_resumes_exactly_once_its_model_and_data_are_gone(name, home, tmp_path):
    base, data = shutil.copytree(home / "base", tmp_path / "base"), tmp_path / name
    shutil.copy(home / name, data)
    options = dict(steps=6, save_every=2, batch_size=4, context=12, held_out=0)
    whole = finetune(base, data, out=tmp_path / "whole", **options)

    def crash(event):
        if isinstance(event, Stepped) and event.step == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        finetune(base, data, out=tmp_path / "cut", on_event=crash, **options)
    data.write_text(data.read_text().replace("king", "kong"))
    with pytest.raises(MlxgptError, match="The data has changed"):
        finetune(out=tmp_path / "cut", resume=True)
    shutil.rmtree(base)
    data.unlink()
    with pytest.raises(MlxgptError, match="cannot continue from"):
        finetune(home / "base", out=tmp_path / "cut", resume=True)
    events = []
    resumed = finetune(base, out=tmp_path / "cut", resume=True, on_event=events.append)

    assert any(f"{name} is gone" in getattr(event, "text", "") for event in events)
    assert (resumed.step, resumed.tokens_seen) == (6, whole.tokens_seen)
    assert same_weights(mlxgpt.load(whole.run), mlxgpt.load(resumed.run))


def test_a_label_head_is_kept_only_for_the_same_labels(labeller):
    model = mlxgpt.load(labeller.run)
    assert same_weights(adapted(model, ["cat", "other"]), model)
    fresh = adapted(model, ["dog", "other"]).network
    assert not fresh.label_head.weight.any()
    assert mx.array_equal(fresh.tokens.weight, model.network.tokens.weight)
    assert "label_head" not in adapted(model).network


def test_a_new_end_token_changes_no_other_id_or_logit(home):
    base = mlxgpt.load(home / "base")
    grown, ids = adapted(base, specials=["<|endoftext|>"]), base.tokenizer.encode(LINES[0])
    assert grown.tokenizer.end_of_text == base.config.vocab_size
    assert grown.tokenizer.encode(LINES[0]) == ids
    assert grown.logits(ids)[:, :-1] == pytest.approx(base.logits(ids), abs=1e-5)


def test_from_scratch_forgets_the_weights_and_lm_weight_adds_the_second_loss(home, tmp_path):
    def first_loss(*flags):
        out = tmp_path / str(len(flags))
        command = ("finetune", home / "labels.tsv", "--model", home / "base", "--out", out)
        return json.loads(run(*command, "--steps=1", "--json", *flags))["initial_loss"]

    guessing = float(mx.log(mx.array(2)) + 0.5 * mx.log(mx.array(280)))
    assert first_loss("--lm-weight=0.5", "--from-scratch") == pytest.approx(guessing, abs=0.05)
    assert 0.8 < first_loss("--lm-weight=0.5") < guessing - 0.3


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("text,label\na,x\nb,\n", [], "line 3: `label` is missing"),
        ("text,label\na,x\nb,X\n", [], "Give two or more"),
        ("".join(f"say {n},it is now {n}\n" for n in range(12)), [], "prompt and completion"),
        ("prompt,completion\na,b\n", ["--lm-weight=1"], "--lm-weight is for labelled texts"),
        ("prompt,completion\na,b\n", ["--context=25"], "from 2 to 24"),
        ("prompt,completion\na,b\n", ["old.txt"], "Name one kind"),
        ("prompt,completion\na,b\n", ["labels.tsv"], "one kind at a time"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_run(content, flags, message, home, monkeypatch):
    monkeypatch.chdir(home)
    (home / "bad.csv").write_text(content, encoding="utf-8")
    assert message in run("finetune", "bad.csv", "--model=base", "--out=bad", *flags, status=1)
    assert not (home / "bad").exists()


@pytest.mark.parametrize(
    ("command", "stdin", "status", "message"),
    [
        ("classify --model base --text hi", None, 1, "has not learned any labels"),
        ("classify --model labeller", None, 2, "either a FILE or --text"),
        ("classify --model labeller -", "hi\tcat\n", 1, "looks like a table"),
        ("classify --model labeller new.csv", None, 1, "line 2: the label 'dog' is unknown"),
        ("eval --model labeller pairs.csv", None, 1, "call them text, label"),
        ("eval --shots 1", None, 2, "'--shots' needs --task"),
        ("eval old.txt --task labels.tsv", None, 2, "does not go with --task"),
        ("eval --task labels.tsv --label cat", None, 2, "such as 0=negative"),
    ],
)
def test_commands_explain_their_misuse(command, stdin, status, message, labeller, monkeypatch):
    monkeypatch.chdir(labeller.run.parent)
    (labeller.run.parent / "new.csv").write_text("text,label\nhi,dog\n")
    assert message in run(*command.split(), status=status, stdin=stdin)


def test_python_raises_the_commands_warnings(home, tmp_path):
    folder = write_all(tmp_path / "in", {"a.txt": tiny.text(30), "id_rsa": "key", ".x": "x"})
    with pytest.warns(mlxgpt.MlxgptWarning) as caught:
        options = dict(steps=2, learning_rate=5.0, context=8, out=tmp_path / "run")
        mlxgpt.finetune(home / "base", folder, on_event=(heard := Listener()), **options)
        mlxgpt.evaluate(home / "base", folder)
    said = [str(warning.message) for warning in caught if warning.category is mlxgpt.MlxgptWarning]
    assert [text[:21] for text in said] == [
        "Skipped 1 private fil",
        "The model did better ",
        said[0][:21],
    ]
    assert caught[-1].filename == __file__
    assert [event.text for event in heard if isinstance(event, mlxgpt.Warned)] == said[:2]


def test_a_template_that_writes_the_date_gives_a_resumed_run_the_same_tokens(tmp_path, monkeypatch):
    class Later(datetime):
        @classmethod
        def now(cls):
            return cls(2099, 11, 22)

    model = chatting.model(template="{{ strftime_now('%d %b %Y') }}" + chatting.CHATML)
    path = write(tmp_path / "a.csv", "prompt,completion\n" + "".join(f"{n},a\n" for n in range(9)))
    whole = mlxgpt.finetune(model, path, steps=4, out=tmp_path / "whole").run
    mlxgpt.finetune(model, path, steps=4, out=tmp_path / "cut", on_event=Listener(1))
    monkeypatch.setattr("mlxgpt.tokens.chat_template.datetime", Later)
    assert final_bits(mlxgpt.finetune(out=tmp_path / "cut", resume=True).run) == final_bits(whole)
