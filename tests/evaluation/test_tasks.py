"""Tasks: prompts are set out as promised, and answers are scored as NumPy scores them."""

import json
import statistics

import needs
import numpy as np
import pytest
import tiny

import mlxgpt
from mlxgpt import MlxgptError, reference
from mlxgpt.api.tasks import evaluate_task
from mlxgpt.evaluation import likelihood
from mlxgpt.evaluation.held_out import accuracy_scores
from mlxgpt.evaluation.tasks import Question, Wording, draw_shots, questions_in, read_task
from mlxgpt.generation.language_model import LanguageModel
from tokenizer import Tokenizer


def by_numpy(weights, config, prompt, answer):
    """The answer's nats, and whether it is the greedy one."""
    ids = [*prompt, *answer]
    probs = reference.softmax(reference.logits(weights, config, ids[:-1]))[-len(answer) :]
    nats = -np.log(probs[range(len(answer)), list(answer)]).sum()
    return nats, probs.argmax(axis=1).tolist() == list(answer)


@pytest.fixture(scope="module")
def bytewise():
    """A random model whose tokens are bytes, and its weights."""
    network, weights = tiny.random_model(tiny.config("gpt2", vocab_size=256, context=90, layers=1))
    return LanguageModel(network, Tokenizer([])), weights


@pytest.fixture
def task(tmp_path):
    def write(content, name="task.jsonl"):
        text = content if isinstance(content, str) else "\n".join(map(json.dumps, content))
        (tmp_path / name).write_text(text, encoding="utf-8", newline="")
        return tmp_path / name

    return write


def questions(path, **words):
    found = questions_in(read_task(path, "utf-8"), words)
    return [(question.text, question.choices, question.right) for question in found]


@pytest.mark.parametrize(
    ("family", "shared"), [("gpt2", 0), ("gpt2", 4), ("modern", 3), ("gpt1", 1), ("mlp", 2)]
)
def test_likelihoods_match_numpy_whatever_is_shared_or_batched(family, shared, monkeypatch):
    monkeypatch.setattr(likelihood, "BATCH_TOKENS", 24)
    monkeypatch.setattr(likelihood, "LOGIT_ROWS", 5)
    config = tiny.config(family, window=3 * (family == "mlp"))
    model, weights = tiny.random_model(config)
    rng = np.random.default_rng(shared)

    def ids(count):
        return tuple(rng.integers(config.vocab_size, size=count).tolist())

    prefix, requests = ids(shared), []
    for length in [1, 9 - shared, *rng.integers(1, 10 - shared, size=5)]:
        prompt = prefix + ids(length)
        first = int(reference.logits(weights, config, prompt)[-1].argmax())
        requests += [(prompt, answer) for answer in [(first,), ids(1), (first, *ids(2))]]

    found = likelihood.likelihoods(model, requests, lambda share: None)

    nats, greedy = zip(*(by_numpy(weights, config, *request) for request in requests), strict=True)
    np.testing.assert_allclose([answer.nats for answer in found], nats, atol=1e-4)
    assert [answer.greedy for answer in found] == list(greedy)
    assert set(greedy) == {True, False}


def test_the_standard_error_is_that_of_a_mean():
    right = [True, False, True, True, False, True, True]
    error = statistics.stdev(map(float, right)) / 7**0.5
    expected = dict(accuracy=5 / 7, standard_error=error, correct=5, rows=7)
    assert accuracy_scores(right) == pytest.approx(expected)


def test_a_few_shot_score_is_numpys_on_the_prompts_written_out(bytewise, task):
    model, weights = bytewise
    texts = [line[:12].strip() for line in tiny.text(40).splitlines() if line.isascii()]
    labels = [len(text) % 2 for text in texts]
    rows = [dict(text=text, label=label) for text, label in zip(texts, labels, strict=True)]
    shots = task([dict(text="fine", label=1)], "shots.jsonl")
    options = dict(description="Rate.", template="Q: {text}\nA:", labels={0: "no", 1: "ok"})

    scores = evaluate_task(model, task(rows), shots=1, shots_from=shots, **options)

    def chosen(text):
        prompt = f"Rate.\n\nQ: fine\nA: ok\n\nQ: {text}\nA:".encode()
        return np.argmin([by_numpy(weights, model.config, prompt, a)[0] for a in (b" no", b" ok")])

    assert scores["correct"] == sum(np.equal(list(map(chosen, texts)), labels))
    assert scores["rows"] == len(rows)
    assert "perplexity" not in scores


def test_perplexity_is_for_each_last_word_and_long_prompts_lose_their_start(bytewise, task):
    model, weights = bytewise
    notes, long = [], "ab " * 40 + "cd"
    scores = evaluate_task(
        model,
        task([dict(text="my cat sees\nyou all"), dict(text=long + " end")]),
        note=notes.append,
    )
    asked = [(b"my cat sees\nyou", b" all"), (long.encode()[-87:], b" end")]
    nats = [by_numpy(weights, model.config, *request)[0] for request in asked]
    assert scores["perplexity"] == pytest.approx(np.exp(np.mean(nats)), rel=1e-3)
    assert "Cut the start off 1 prompt" in notes[-1]


def test_a_row_that_is_shown_is_not_asked(bytewise, task):
    path = task([dict(prompt=f"{n}+1=", completion=str(n + 1)) for n in range(6)])
    assert evaluate_task(bytewise[0], path, shots=2)["rows"] == 4
    assert evaluate_task(bytewise[0], path, shots=2, shots_from=path, limit=3)["rows"] == 3
    with pytest.raises(MlxgptError, match="6 rows cannot spare 6 shots"):
        evaluate_task(bytewise[0], path, shots=6)


def test_shots_mix_their_answers_evenly_and_follow_the_seed():
    pool = [Question(None, str(n), ("rare", "usual"), int(n > 2)) for n in range(50)]
    draws = [draw_shots(pool, 4, seed) for seed in (0, 0, 1)]
    assert all(sorted(shot.right for shot in draw) == [0, 0, 1, 1] for draw in draws)
    assert draws[0] == draws[1] != draws[2]


@pytest.mark.parametrize(
    ("wording", "text", "answer", "expected"),
    [
        (Wording(), "It is", "red", ("It is", " red")),
        (Wording(), "It is ", "red", ("It is", " red")),
        (Wording(), "It is", " red", ("It is", " red")),
        (Wording(), "It is ", " red", ("It is ", " red")),
        (Wording(), "吾輩は", "猫", ("吾輩は", "猫")),
        (Wording(template="{text}\n"), "{a} {text}", "b", ("{a} {text}\n", "b")),
        (Wording(prompt_end="\n"), "It is ", "red", ("It is \n", "red")),
    ],
)
def test_an_answer_follows_its_prompt_as_it_would_be_written(wording, text, answer, expected):
    assert wording.ask(Question(None, text, (answer,)), answer) == expected


@pytest.mark.parametrize(
    "content",
    [
        "text,choices,answer\nSky?,red|blue,blue\nSum?,1|0,1\n",
        "Question;Choices;Answer\r\nSky?;red | blue;B\r\nSum?;1 | 0;a\r\n",
        "\ufeffprompt\tchoices\tlabel\nSky?\tred|blue\t1\n\nSum?\t1|0\t0\n",
    ],
)
def test_an_answer_may_be_a_text_a_letter_or_a_number(content, task):
    expected = [("Sky?", ("red", "blue"), 1), ("Sum?", ("1", "0"), 0)]
    assert questions(task(content, "task.csv")) == expected


def test_choices_may_differ_in_letter_case_alone(task):
    rows = [dict(text="In", choices=["may", "May"], answer="May")]
    assert questions(task(rows)) == [("In", ("may", "May"), 1)]


def test_labels_are_the_choices_unless_they_are_given_words(task):
    path = task("fine\tGood\ndull\tbad\nwarm\tgood\nfun\tgood\n", "task.tsv")
    assert questions(path)[:2] == [("fine", ("bad", "good"), 1), ("dull", ("bad", "good"), 0)]
    assert questions(path, GOOD="yes", bad="no")[0] == ("fine", ("yes", "no"), 0)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([dict(text="a b"), dict(text="吾輩は猫")], {}, "line 2: this text has no space"),
        ([dict(text="a " + "b" * 90)], {}, "line 1: an answer is longer"),
        ([dict(text="a", choices=["x", "y"], answer=2)], {}, "line 1: '2' names none"),
        ([dict(text="a", choices=["x"], answer="x")], {}, "line 1: there is nothing to choose"),
        ([dict(text="a", label=2)], dict(labels={0: "x", 1: "y"}), "line 1: the label '2'"),
        ([dict(text="a", label=0)], dict(labels={0: "x", 1: "x"}), "words of its own"),
        ([dict(text="a b")], dict(labels={0: "x", 1: "y"}), "--label is for"),
        ([dict(text="a b")], dict(template="{txt}"), "no {text}"),
        ([dict(text="a b")], dict(shots=-1), "shots is -1"),
        ([dict(text="a b")], dict(limit=0), "limit is 0"),
    ],
)
def test_a_bad_task_is_refused_with_its_cause(rows, options, message, bytewise, task):
    with pytest.raises(MlxgptError, match=message):
        evaluate_task(bytewise[0], task(rows), **options)


@pytest.mark.oracle
def test_gpt2_scores_on_lambada_what_it_scores_in_transformers(data_file):
    path = data_file("lambada-first-200.jsonl")
    needs.hub()
    scores = evaluate_task(mlxgpt.load("openai-community/gpt2"), path)
    assert (scores["correct"], scores["rows"]) == (74, 200)
    assert scores["perplexity"] == pytest.approx(35.74, abs=0.005)
