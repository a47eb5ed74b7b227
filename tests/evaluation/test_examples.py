"""`eval --each` and `--baseline`, and folders that have their own split."""

import math
from pathlib import Path

import chatting
import exported
import numpy as np
import pytest
import tiny
from chatting import turns, write_rows
from small_runs import command, refusal, report

import mlxgpt
from mlxgpt import MlxgptWarning, reference
from mlxgpt.loading import training_tokens
from mlxgpt.model.build import weights_of
from mlxgpt.tools.trials import in_float64

FIXTURES = Path(__file__).parents[1] / "fixtures/checkpoints"
CLASSIFIER = FIXTURES / "classifier"
WORDS = {"cat": "yes", "dog": "no"}


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A base that says yes to all, on a line of its own, and a run that has learned better."""
    home = tmp_path_factory.mktemp("home")
    (home / "text.txt").write_text("".join(f"{a} {n}\nyes\n" for n in range(99) for a in WORDS))
    sizes = tiny.OPTIONS | dict(vocab_size=256, context=24, steps=100, learning_rate=0.02)
    base = mlxgpt.train(home / "text.txt", out=home / "base", **sizes).run
    rows = [dict(prompt=f"{a} {n}", completion=WORDS[a]) for n in range(30) for a in WORDS]
    options = dict(steps=100, learning_rate=0.01, dropout=0.0, out=home / "tuned")
    mlxgpt.finetune(base, write_rows(home / "pairs.jsonl", rows), **options)
    return home


def log_prob(model, prompt, reply):
    weights = in_float64(weights_of(model.network))
    ids = (model.tokenizer.encode(text, allow_special=True) for text in (prompt, reply))
    return reference.log_probability(weights, model.config, *ids)


def test_each_example_shows_what_tuning_fixed_and_broke(home):
    Path("a.csv").write_text("prompt,completion\ncat 41,yes\ndog 42,no\ndog 43,yes\ncat 44,no\n")
    words = ["eval", "a.csv", "--model", home / "tuned", "--baseline", home / "base"]
    assert command(*words, "--each").stdout.splitlines() == [
        "right\tyes\tyes\tyes\tcat 41",
        "fixed\tno\tno\tyes\tdog 42",
        "broken\tyes\tno\tyes\tdog 43",
        "wrong\tno\tyes\tyes\tcat 44",
    ]
    found, base = report(*words), mlxgpt.load(home / "base")
    assert (found["fixed"], found["broken"], found["exact_match"]) == (1, 1, 0.5)
    assert "examples" not in found and "exact_match" not in found["baseline"]
    asked = [line.split(",") for line in Path("a.csv").read_text().splitlines()[1:]]
    bits = -sum(log_prob(base, f"{prompt}\n", reply) for prompt, reply in asked) / math.log(2)
    assert found["baseline"]["bits_per_byte"] == pytest.approx(bits / 10, rel=1e-3)
    assert "Accuracy 50.0%" in command(*words).stdout.partition("Baseline")[2]


def test_each_shows_the_held_out_examples_without_files(home):
    found = mlxgpt.evaluate(home / "tuned", each=True)
    assert found.items() >= mlxgpt.evaluate(home / "tuned").items()
    assert len(found["examples"]) == 6
    assert all(e["got"] == WORDS[e["prompt"][:3]] and e["right"] for e in found["examples"])
    assert "Name some files" in refusal("eval", "--each", "--model", home / "base")


def test_each_reply_of_a_conversation_is_written_after_the_right_ones_before_it():
    model, messages = chatting.model(), turns("who?", "the king", "and?", "my cat", system="be")
    rows = [{"messages": messages}, {"messages": turns("猫?", "no")}]
    found = mlxgpt.evaluate(model, texts=rows, each=True, baseline=chatting.model(template=None))
    seen = [(e["line"], e["prompt"], e["expected"]) for e in found["examples"]]
    assert seen == [(1, "who?", "the king"), (1, "and?", "my cat"), (2, "猫?", "no")]
    chat = mlxgpt.chat(model)
    chat.messages = messages[:3]
    reply = chat.send("and?", temperature=0, max_tokens=60).strip()
    assert len(got := found["examples"][1]["got"]) > 6 and reply.startswith(got)


def test_rows_that_one_model_cannot_fit_are_left_out_of_both_scores():
    rows = [{"messages": turns("a", "b", "c", "z" * 60)}, {"messages": turns("d", "e")}]
    model, short = chatting.model(), chatting.model(40, template=None)
    with pytest.warns(MlxgptWarning, match=r"Left 1 row \(.*:1\) out of both"):
        found = mlxgpt.evaluate(model, texts=rows, baseline=short)
    assert found["rows"] == found["baseline"]["rows"] == 1
    assert found["loss"] == mlxgpt.evaluate(model, texts=rows[1:])["loss"]


def test_preferences_are_ranked_by_likelihood_and_by_likelihood_for_their_length():
    model, base = chatting.model(), chatting.model(template=None)
    said = [("who?", "the king sees my cat", "a"), ("猫", "z", "my cat"), ("q", "my cat", "zq")]
    rows = [dict(prompt=p, chosen=c, rejected=r) for p, c, r in said]
    found = mlxgpt.evaluate(model, texts=rows, each=True, baseline=base)
    form = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
    ours = np.array(
        [[log_prob(model, form.format(p), f"{r}<|im_end|>") for r in rs] for p, *rs in said]
    )
    theirs = np.array([[log_prob(base, f"{p}\n", r) for r in rs] for p, *rs in said])
    assert found["chosen_log_prob"] == pytest.approx(ours[:, 0].mean(), rel=1e-4)
    assert found["baseline"]["rejected_log_prob"] == pytest.approx(theirs[:, 1].mean(), rel=1e-4)
    assert [e["got"] for e in found["examples"]] == [
        s[1 + n] for s, n in zip(said, ours.argmax(1), strict=True)
    ]
    by_length = ours / [[len(reply) for reply in replies] for _, *replies in said]
    assert found["ranked_right_norm"] == np.mean(by_length.argmax(1) == 0) != found["ranked_right"]


def test_a_baseline_without_a_label_head_chooses_among_the_labels_names():
    texts, names = ["3 dog", "1 cat", "my cat", "a king"], mlxgpt.load(CLASSIFIER).details.labels
    for number, text in enumerate(texts):
        (folder := Path("labels", names[number % 2])).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.txt").write_text(text)
    base = exported.model("gpt2")
    found = mlxgpt.evaluate(CLASSIFIER, "labels", label_folders=True, each=True, baseline=base)
    assert sorted(example["prompt"] for example in found["examples"]) == sorted(texts)
    for example in found["examples"]:
        text = example["prompt"]
        assert example["expected"] == names[texts.index(text) % 2]
        assert example["got"] == mlxgpt.classify(CLASSIFIER, text)[0].label
        assert example["baseline_got"] == max(names, key=lambda n: log_prob(base, text, f" {n}"))


def test_a_baseline_that_cannot_be_scored_says_why(home):
    words = ["eval", "--model", home / "tuned", "--baseline"]
    message = refusal(*words, FIXTURES / "transformer")
    assert "baseline cannot be scored" in message and "translator" in message
    assert "baseline cannot be scored" in refusal(*words, "./nowhere")


def test_a_baseline_reads_the_same_text_in_its_own_tokens_and_the_same_windows(home):
    other, model = exported.model("mini"), mlxgpt.load(home / "base")
    held_out = model.tokenizer.decode(training_tokens(model).held_out.tolist())
    Path("held.txt").write_text(held_out)
    alone = mlxgpt.evaluate(other, "held.txt", context=24)
    for files in ([], ["held.txt"]):
        found = mlxgpt.evaluate(model, *files, baseline=other)
        assert found["baseline"] == pytest.approx(alone) and alone["tokens"] != found["tokens"]
    assert mlxgpt.evaluate(other, "held.txt", baseline=model)["loss"] == alone["loss"]


@pytest.mark.parametrize("name", ["base", "tuned"])
def test_each_line_of_a_folder_is_scored_by_itself(name, home):
    Path("notes/deep").mkdir(parents=True)
    Path("notes/a.txt").write_text("cat 1\n\ndog 2\n")
    Path("notes/deep/b.md").write_text("yes\n")
    Path("notes/c.txt").write_text("left out\n")
    other = exported.model("gpt2")
    found = mlxgpt.evaluate(home / name, "notes", each=True, exclude="c.txt", baseline=other)
    seen = [(Path(t["file"]).name, t["line"], t["text"]) for t in found["texts"]]
    assert seen == [("a.txt", 1, "cat 1"), ("a.txt", 3, "dog 2"), ("b.md", 1, "yes")]
    expected = log_prob(other, "<|endoftext|>", "yes")
    assert found["texts"][2]["baseline_log_prob"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("flags", [[], ["--each"]])
def test_a_folder_with_its_own_split_is_scored_on_a_held_out_part(flags, home):
    Path("set").mkdir()
    Path("set/README.md").write_text("About these rows.\n")
    for role, answer in [("train", "yes"), ("valid", "no"), ("test", "maybe")]:
        write_rows(f"set/{role}.jsonl", [dict(prompt=f"cat {role}", completion=answer)])

    def tokens(*files):
        return report("eval", *files, "--model", home / "tuned", *flags)["tokens"]

    assert tokens("set") == len("maybe") + 1
    assert tokens("set/train.jsonl", "set/valid.jsonl") == len("yesno") + 2
    write_rows("set/test.jsonl", [dict(prompt="cat")])
    assert tokens("set") == len("no") + 1
    Path("set/valid.jsonl").unlink()
    assert "Only the training part" in refusal("eval", "set", "--model", home / "tuned", *flags)
    Path("set/train.jsonl").replace("set/test.jsonl")
    assert tokens("set") == len("yes") + 1


def test_a_folder_of_text_with_its_own_split_is_scored_on_its_test(home):
    Path("set").mkdir()
    for seed, role in enumerate(["train", "valid", "test"]):
        Path(f"set/{role}.txt").write_text(tiny.text(5, seed))
    assert mlxgpt.evaluate(home / "base", "set") == mlxgpt.evaluate(home / "base", "set/test.txt")


def test_a_score_on_what_was_learned_is_a_warning(home):
    with pytest.warns(MlxgptWarning, match="trained on 54 of the 60 rows"):
        mlxgpt.evaluate(home / "tuned", home / "pairs.jsonl")
    with pytest.warns(MlxgptWarning, match="trained on 54 of the 60 rows"):
        mlxgpt.evaluate_task(home / "tuned", home / "pairs.jsonl")
    with pytest.warns(MlxgptWarning, match="trained on this text"):
        mlxgpt.evaluate(home / "base", home / "text.txt")
    assert "Warning" not in report("eval", "--model", home / "tuned")["notes"]
