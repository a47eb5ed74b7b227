"""Tasks: prompts are set out as promised, and answers are scored as NumPy scores them."""

import json
import statistics
from pathlib import Path

import chatting
import needs
import numpy as np
import pytest
import tiny
from small_runs import command, report

import mlxgpt
from mlxgpt import MlxgptError, reference
from mlxgpt.api.tasks import evaluate_task
from mlxgpt.data.dataset import read_table
from mlxgpt.data.options import Reading
from mlxgpt.evaluation import likelihood
from mlxgpt.evaluation.held_out import accuracy_scores
from mlxgpt.evaluation.tasks import TASKS, Question, Wording, draw_shots, questions_in
from mlxgpt.generation import scheduler, scoring
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.model.build import weights_of
from mlxgpt.tokens.foreign import continuing
from mlxgpt.tools.trials import in_float64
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
    found = questions_in(read_table([path], Reading(), TASKS), words)
    return [(question.text, question.choices, question.right) for question in found]


@pytest.mark.parametrize(
    ("family", "shared"), [("gpt2", 0), ("gpt2", 4), ("modern", 3), ("gpt1", 1), ("mlp", 2)]
)
def test_likelihoods_match_numpy_whatever_is_shared_or_batched(family, shared, monkeypatch):
    monkeypatch.setattr(scheduler, "PASS_TOKENS", 24)
    monkeypatch.setattr(scheduler, "WORTH_SHARING", 2)
    monkeypatch.setattr(scoring, "LOGIT_ROWS", 5)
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


def weights_in(model):
    return in_float64(weights_of(model.network))


def choice_rows(count):
    words = ["a", "猫", "no", "the king", "my cat sees her dog", "王様の猫"]
    rng = np.random.default_rng(0)
    return [
        dict(text=f"day {n}", choices=rng.permutation(words)[:3].tolist(), answer=n % 3)
        for n in range(count)
    ]


def test_normalised_accuracy_divides_by_the_characters_of_a_choice(bytewise, task):
    (model, weights), rows = bytewise, choice_rows(20)
    found = evaluate_task(model, task(rows), each=True)
    plain, normalised = [], []
    for row in rows:
        prompt, choices = row["text"].encode(), row["choices"]
        nats = [by_numpy(weights, model.config, prompt, f" {c}".encode())[0] for c in choices]
        plain.append(choices[np.argmin(nats)])
        normalised.append(np.argmin(np.divide(nats, [*map(len, choices)])) == row["answer"])
    assert [example["got"] for example in found["examples"]] == plain
    assert found["accuracy_norm"] == np.mean(normalised) != found["accuracy"]
    assert found["standard_error_norm"] == pytest.approx(np.std(normalised, ddof=1) / 20**0.5)


NO_SYSTEM = "{{ raise_exception('no') if messages[0].role == 'system' }}" + chatting.CHATML


@pytest.mark.parametrize(
    ("template", "opening"),
    [
        (chatting.CHATML, "<|im_start|>system\nAdd.<|im_end|>\n<|im_start|>user\n"),
        (NO_SYSTEM, "<|im_start|>user\nAdd.\n\n"),
    ],
    ids=["with a system message", "without"],
)
def test_a_chat_model_is_asked_in_its_template_with_shots_as_turns(template, opening, task):
    model = chatting.model(template=template)
    shots = task([dict(prompt="1+1", completion="2")], "shots.jsonl")
    options = dict(shots=1, shots_from=shots, description="Add.", template="{text}?")
    path = task([dict(prompt="2+9", completion="11")])

    def perplexity(prompt, answer):
        ids = (model.tokenizer.encode(text, allow_special=True) for text in (prompt, answer))
        return pytest.approx(np.exp(by_numpy(weights_in(model), model.config, *ids)[0]), rel=1e-3)

    turns = (
        "1+1?<|im_end|>\n<|im_start|>assistant\n2<|im_end|>\n"
        "<|im_start|>user\n2+9?<|im_end|>\n<|im_start|>assistant\n"
    )
    assert evaluate_task(model, path, **options)["perplexity"] == perplexity(opening + turns, "11")
    plain = evaluate_task(model, path, chat_template=False, **options)
    assert plain["perplexity"] == perplexity("Add.\n\n1+1? 2\n\n2+9?", " 11")


def test_a_last_word_continues_its_text_in_a_chat_model_too(task):
    model, path = chatting.model(), task([dict(text="my cat sees")])
    assert evaluate_task(model, path) == evaluate_task(model, path, chat_template=False)


def test_a_prompt_that_is_too_long_loses_whole_shots_and_keeps_its_description(bytewise, task):
    shots = task([dict(prompt="q" * 85, completion="a")], "shots.jsonl")
    path, notes = task([dict(prompt="1+1=", completion="2")]), []
    options = dict(description="Add.", note=notes.append)
    found = evaluate_task(bytewise[0], path, shots=1, shots_from=shots, **options)
    assert "1 question fewer than 1 shot" in notes[-1]
    assert found["perplexity"] == evaluate_task(bytewise[0], path, **options)["perplexity"]


def test_a_prompt_that_is_cut_keeps_its_begin_of_text_token(task):
    needs.module("tokenizers")
    model = mlxgpt.load(Path(__file__).parents[1] / "fixtures/open/llama")
    text, context = "my cat sees " * model.config.context + "my", model.config.context
    answer = continuing(model.tokenizer).encode(" cat")
    ids = model.prompt_ids(text) + answer
    assert ids[:1] == model.tokenizer.prefix
    probs = reference.softmax(model.logits(ids[:1] + ids[-context:-1]))[-len(answer) :]
    found = evaluate_task(model, task([dict(text=f"{text} cat")]))
    assert 1 / found["perplexity"] == pytest.approx(probs[range(len(answer)), answer].prod(), 1e-3)


def test_an_answer_is_wrong_if_the_model_would_run_on(task, tmp_path):
    text = task("a 12\n" * 300, "text.txt")
    sizes = tiny.OPTIONS | dict(vocab_size=256, steps=60, learning_rate=0.02)
    run = mlxgpt.train(text, out=tmp_path / "run", **sizes).run
    path = task("prompt,completion\na,1\na,12\n", "task.csv")
    assert evaluate_task(run, path)["correct"] == 1
    lines = command("eval", "--task", path, "--model", run, "--each").stdout.splitlines()
    assert [line.split("\t")[:2] for line in lines] == [["wrong", "1"], ["right", "12"]]
    assert lines[0].split("\t")[2].startswith("12 a")


def test_a_folder_is_asked_its_test_and_gives_shots_from_its_training_part(bytewise, task):
    for role, count in [("train", 1), ("valid", 2), ("test", 3)]:
        rows = [dict(prompt=f"{role} {n}", completion="x") for n in range(count)]
        folder = task(rows, f"{role}.jsonl").parent
    for options in ({}, {"shots_from": folder}):
        notes = []
        assert (
            evaluate_task(bytewise[0], folder, shots=1, note=notes.append, **options)["rows"] == 3
        )
        assert "'train 0 x\\n\\ntest 0'" in notes[-1]


def test_a_baseline_is_asked_the_same_task_in_its_own_form(task, tmp_path):
    path = task(choice_rows(12))
    chat = mlxgpt.export(chatting.model(), tmp_path / "chat")
    plain = mlxgpt.export(chatting.model(template=None), tmp_path / "plain")
    words = ["eval", "--task", path, "--shots=1", "--model", chat]
    found, alone = report(*words, "--baseline", plain), report(*words, "--no-chat-template")
    assert found["baseline"].items() <= alone.items()
    assert found["correct"] - alone["correct"] == found["fixed"] - found["broken"]
    assert found["notes"].count("<|im_start|>user") == 2
