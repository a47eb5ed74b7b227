"""`mlxgpt reinforce` and reward models, as a user runs them."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import chatting
import exported
import numpy as np
import pytest
import tiny
from small_runs import (
    Listener,
    command,
    ended,
    final_bits,
    refusal,
    report,
    steps_saved,
    unhurried,  # noqa: F401
)

import mlxgpt
from mlxgpt import reference
from mlxgpt.data.dataset import read_table
from mlxgpt.data.options import Reading
from mlxgpt.jobs import reinforce
from mlxgpt.model.build import weights_of
from mlxgpt.store.run import Run
from mlxgpt.tools.listing import summary_of
from mlxgpt.tools.plot import curves_of

pytestmark = pytest.mark.usefixtures("on_cpu", "unhurried")

SMALL = ["--model=base", "--group=4", "--batch-size=8", "--max-tokens=4"]
VOWELS = "def vowels(prompt, reply):\n    return sum(map(reply.count, 'aeiou'))\n"
PROMPTS = [f"{who} {n}" for n in range(20) for who in ("the king", "my cat")]


@pytest.fixture(scope="module", autouse=True)
def inputs(unhurried, on_cpu):  # noqa: F811
    Path("text.txt").write_text(tiny.text(100))
    options = tiny.OPTIONS | dict(context=32, preset="modern", steps=30, learning_rate=0.01)
    mlxgpt.train("text.txt", out="base", **options)
    Path("prompts.txt").write_text("\n".join(PROMPTS))
    Path("r.py").write_text(VOWELS)
    rows = [dict(prompt=p, chosen="sees my cat", rejected="forgets her dog") for p in PROMPTS]
    chatting.write_rows("preferences.jsonl", rows)


@pytest.fixture
def one_reply_each(monkeypatch):
    monkeypatch.setattr("mlxgpt.jobs.reinforce_job.FEWEST_REPLIES", 1)


@pytest.fixture(scope="module")
def judge():
    options = ["--model=base", "--steps=25", "--learning-rate=0.01", "--warmup=1", "--out=judge"]
    return report("finetune", "preferences.jsonl", "--reward-model", *options)


def test_a_reward_model_ranks_pairs_and_scores_texts_as_numpy_does(judge):
    assert judge["initial_loss"] == pytest.approx(np.log(2), abs=1e-5)
    assert (judge["ranked_right"], judge["longer_right"]) == (1, 0)
    model = mlxgpt.load("judge")
    weights = {name: np.array(w, np.float64) for name, w in weights_of(model.network).items()}
    # With the reward's head in the place of the model's own, the last logit is the reward.
    weights["head.weight"], config = weights["label_head.weight"], model.config
    ids = model.tokenizer.encode("my cat 3\nsees a queen") + model.tokenizer.encode("\n")
    expected = reference.logits(weights, replace(config, tied_head=False), ids)[-1, 0]
    assert mlxgpt.rewards(model, "sees a queen", prompts="my cat 3") == [
        pytest.approx(expected, abs=1e-4)
    ]
    Path("replies.csv").write_text("\ufeffPrompt,Completion\r\nmy cat 3,sees a queen\r\n")
    for words in (["--prompt=my cat 3", "--text=sees a queen"], ["replies.csv"]):
        (found,) = report("classify", "--model=judge", *words)["predictions"]
        assert found == {"text": "sees a queen", "reward": pytest.approx(expected, abs=1e-4)}
    shown = command("eval", "preferences.jsonl", "--model=judge").stdout
    assert "100.0% of 40 pairs" in shown and "longer reply would score 0.0%" in shown


def test_a_reward_model_needs_preferences():
    assert "learns from preferences" in refusal(
        "finetune", "text.txt", "--reward-model", "--model=base"
    )


@pytest.mark.parametrize("lora", [[], ["--lora=4"]])
@pytest.mark.slow
def test_the_default_rate_raises_the_held_out_reward(lora, tmp_path):
    words = ["prompts.txt", "--model=base", "--reward=r.py:vowels", "--max-tokens=4", *lora]
    found = report("reinforce", *words, "--held-out=0.4", "--steps=600", "--out", tmp_path / "run")
    assert found["reward"] > found["initial_reward"] + 2 * found["standard_error"]
    assert abs(found["initial_scores"]["kl"]) < 1e-4 < found["kl"]
    assert "best of a group" in found["notes"] and "held-out reward" in found["notes"]
    summary = summary_of(tmp_path / "run")
    trained, held_out = curves_of(summary, "steps", "reward")
    assert len(trained) == 61 and summary.reward == max(
        y for x, y in held_out if x == summary.best_step
    )
    assert f"{summary.reward:.3f}" in command("compare", tmp_path / "run").stdout


def test_a_function_is_given_the_row_under_the_files_own_names(tmp_path):
    rows, path = [], tmp_path / "a.csv"
    path.write_text("\ufeffQuestion,Answer,My Notes\r\nthe king,7,x\r\n")
    mlxgpt.reinforce(
        "base",
        path,
        reward=lambda prompt, reply, row: rows.append((prompt, row)) or len(reply),
        **dict(steps=1, group=2, batch_size=2, max_tokens=4, held_out=0, out=tmp_path / "run"),
    )
    assert rows == [("the king", {"Question": "the king", "Answer": "7", "My Notes": "x"})] * 2


@pytest.mark.slow
def test_a_chat_model_is_asked_in_its_template_and_a_conversation_gives_its_answer(tmp_path):
    model, seen = chatting.model(), []
    rows = [{"messages": chatting.turns(f"day {n}", "yes", f"day {n}", "no")} for n in range(9)]
    options = dict(steps=1, group=2, batch_size=2, max_tokens=3, held_out=0.3)
    files = mlxgpt.export(model, tmp_path / "chat"), chatting.write_rows(tmp_path / "a.jsonl", rows)
    mlxgpt.reinforce(
        *files, reward=lambda p, r: seen.append((p, r)) or 0, out=tmp_path / "a", **options
    )
    prompt, reply = seen[0]  # the first held-out row, with the seed 0
    chat = mlxgpt.chat(model)
    chat.messages = chatting.turns(prompt, "yes")
    assert reply == chat.send(prompt, seed=0, temperature=1, max_tokens=3)
    assert mlxgpt.load(tmp_path / "a").details.chat_template == model.details.chat_template
    assert (
        mlxgpt.reinforce(*files, reward="exact", out=tmp_path / "b", **options).scores["reward"]
        == 0
    )


def test_exact_is_the_greedy_replys_first_line_against_the_answer(tmp_path):
    model = exported.model("gpt2")
    mlxgpt.export(model, tmp_path / ".random")
    how = dict(temperature=0, heal=False, max_tokens=4, stop="\n")
    asked = ["the king", "my cat", "her dog", "the old man"]
    replies = [model.generate(prompt, **how).removeprefix(prompt).strip() for prompt in asked]
    rows = [
        dict(prompt=p, answer=r + "!" * (p == "my cat"))
        for p, r in zip(asked, replies, strict=True)
    ]
    chatting.write_rows(tmp_path / "valid.jsonl", rows)
    chatting.write_rows(tmp_path / "train.jsonl", [dict(prompt="a queen", answer="x")])
    found = report(
        "reinforce",
        tmp_path,
        *SMALL[1:],
        f"--model={tmp_path}/.random",
        "--reward=EXACT",
        "--steps=1",
        "--out=exact",
    )
    assert found["initial_reward"] == 0.75
    assert found["initial_scores"]["standard_error"] == pytest.approx(0.25)


@pytest.mark.slow
def test_a_reward_model_and_a_classifier_each_give_their_own_score(judge, tmp_path, one_reply_each):
    rows = [
        dict(text=line, label="cat" * ("cat" in line) or "no")
        for line in tiny.text(30).splitlines()
    ]
    mlxgpt.finetune("base", chatting.write_rows("labels.jsonl", rows), steps=3, out="cats")
    words = ["reinforce", "prompts.txt", *SMALL, "--steps=1", "--held-out=0.1"]
    seen = []
    options = dict(steps=1, group=4, batch_size=8, max_tokens=4, out=tmp_path / "seen")
    first = mlxgpt.reinforce(
        "base", "prompts.txt", reward=lambda p, r: seen.append((p, r)) or 0, **options
    )
    prompts, replies = zip(*seen[: int(first.scores["rows"])], strict=True)
    found = report(*words, "--reward=judge", "--out", tmp_path / "a")["initial_reward"]
    assert found == pytest.approx(
        np.mean(mlxgpt.rewards("judge", replies, prompts=prompts)), abs=1e-4
    )
    labelled = mlxgpt.classify("cats", [p + r for p, r in zip(prompts, replies, strict=True)])
    chances = [p.probability if p.label == "cat" else 1 - p.probability for p in labelled]
    found = report(*words, "--reward=cats", "--label=Cat", "--out", tmp_path / "b")[
        "initial_reward"
    ]
    assert found == pytest.approx(np.mean(chances), abs=1e-4)
    assert "'cat', 'no'" in refusal(*words, "--reward=cats")
    assert "this is a reward model" in refusal(*words, "--reward=judge", "--label=cat")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "Say what is to be rewarded"),
        (["--reward=exact"], "prompts.txt, line 1: --reward exact needs the answer"),
        (["--reward=r.py"], "Name the function too"),
        (["--reward=r.py:other"], "has no function called other"),
        (["--reward=gone.py:f"], "does not exist"),
        (["--reward=nowhere"], "there is no such run"),
        (["--reward=base"], "neither a reward model nor a classifier"),
        (["--reward=r.py:vowels", "--label=a"], "--label is for"),
        (["--reward=r.py:vowels", "--group=3"], "a multiple of 3"),
        (["--reward=r.py:vowels", "--group=1"], "group is 1"),
        (["--reward=r.py:vowels", "--context=2"], "no room for a reply"),
    ],
)
def test_what_cannot_work_is_refused_and_leaves_no_run(options, words, tmp_path):
    assert words in refusal("reinforce", "prompts.txt", *SMALL, *options, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_groups_that_all_tie_stop_the_run_with_the_reason(tmp_path):
    (tmp_path / "same.py").write_text("def f(prompt, reply): return 1")
    words = ["reinforce", "prompts.txt", *SMALL, f"--reward={tmp_path}/same.py:f"]
    assert "every reply had the same reward" in refusal(*words, "--out", tmp_path / "long")
    assert steps_saved(tmp_path / "long")[0] == 15
    assert "same reward" in report(*words, "--steps=2", "--out", tmp_path / "short")["notes"]


def test_a_run_that_has_nothing_left_to_learn_ends_well(tmp_path, monkeypatch):
    monkeypatch.setattr("mlxgpt.jobs.reinforce_job.LATER_TIES", 4)
    rewards = iter(range(16))
    options = dict(group=4, batch_size=8, max_tokens=4, held_out=0, out=tmp_path / "run")
    with pytest.warns(mlxgpt.MlxgptWarning, match="nothing to learn"):
        result = mlxgpt.reinforce(
            "base", "prompts.txt", reward=lambda p, r: next(rewards, 0), **options
        )
    assert (result.finished, result.step) == (True, 4)


@pytest.mark.parametrize(
    ("fault", "words", "calls"),
    [
        ("1 / 0", "raised ZeroDivisionError", 30),
        ("float('nan')", "returned nan", 30),
        ("'1'", "returned '1'", 30),
        ("None", "returned None", 4 + 5 * 8),  # in the last evaluation
    ],
)
def test_a_function_that_fails_is_named_with_its_row_and_can_be_mended(
    fault, words, calls, tmp_path, one_reply_each
):
    source = "calls = []\ndef f(prompt, reply):\n  calls.append(1)\n"
    source += f"  return {fault} if len(calls) > {calls} else len(reply)"
    (path := tmp_path / "f.py").write_text(source)
    reward, out = f"--reward={path}:f", ["--out", tmp_path / "run"]
    message = refusal(
        "reinforce", "prompts.txt", *SMALL, reward, "--steps=5", "--eval-every=99", *out
    )
    assert "prompts.txt, line " in message and words in message and "--resume" in message
    assert steps_saved(tmp_path / "run") == [3 if calls == 30 else 5]
    path.write_text("def f(prompt, reply): return len(reply)")
    advised = message.partition("Continue with: mlxgpt ")[2].split()
    assert report(*advised, reward)["finished"]


@pytest.mark.slow
def test_code_runs_only_from_a_file_that_the_command_names(tmp_path):
    (path := tmp_path / "f.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\n" + VOWELS)
    reward, run = f"--reward={path}:vowels", tmp_path / "run"
    report("reinforce", "prompts.txt", *SMALL, reward, "--steps=1", "--out", run)
    (tmp_path / "ran").unlink()
    (tmp_path / "a.toml").write_text(f"reward = {json.dumps(f'{path}:vowels')}")
    for words in (
        ["--resume", "--out", run, "--steps=2"],
        ["--config", run],
        ["--config", run, "--dry-run"],
        ["--from", run, "--steps=2"],
        ["--config", tmp_path / "a.toml", "prompts.txt", *SMALL],
    ):
        assert f"add: --reward {path}:vowels" in refusal("reinforce", *words)
    assert not (tmp_path / "ran").exists()
    assert "cannot continue with another" in refusal(
        "reinforce", "--resume", "--out", run, "--reward=base"
    )
    report("reinforce", "--config", run, reward, "--out", tmp_path / "again")
    assert final_bits(tmp_path / "again") == final_bits(run)


@pytest.mark.parametrize("lora", [{}, {"lora": 2}])
@pytest.mark.slow
def test_it_resumes_bit_for_bit_and_keeps_its_start_when_that_is_gone(lora, tmp_path):
    model = shutil.copytree("base", tmp_path / "model")
    options = dict(reward="r.py:vowels", steps=7, group=4, batch_size=8, max_tokens=6, **lora)
    options |= dict(learning_rate=0.01, warmup=1)
    whole = mlxgpt.reinforce(model, "prompts.txt", out=tmp_path / "whole", **options)
    mlxgpt.reinforce(model, "prompts.txt", out=tmp_path / "run", on_event=Listener(2), **options)
    shutil.rmtree(model)
    report("reinforce", "--resume", "--reward=r.py:vowels", "--out", tmp_path / "run")
    assert final_bits(tmp_path / "run") == final_bits(whole.run)
    events = Listener()
    branch = dict(branch_from=Run(whole.run).checkpoints()[0], steps=9, reward="r.py:vowels")
    mlxgpt.reinforce(out=tmp_path / "branch", on_event=events, **branch)
    assert abs(next(e for e in events if isinstance(e, mlxgpt.Stepped)).metrics["kl"]) > 0.01


@pytest.mark.slow
def test_a_dry_run_forecasts_it_and_two_workers_share_it(tmp_path, monkeypatch):
    monkeypatch.setattr("mlxgpt.tools.dry_run.TIMED_SECONDS", 0.02)
    words = ["reinforce", "prompts.txt", *SMALL, "--reward=r.py:vowels", "--steps=3"]
    forecast, one = report(*words, "--dry-run"), report(*words, "--out", tmp_path / "one")
    assert (forecast["steps"], forecast["forecast_memory"]) == (3, one["forecast_memory"])
    two = ended(*words, "--workers=2", "--json", "--out", tmp_path / "two")
    for name in ("reward", "initial_loss"):
        assert json.loads(two.out)[name] == pytest.approx(one[name], abs=1e-3)


def rows_read(tmp_path, text, suffix=".csv", **reading):
    (path := tmp_path / f"prompts{suffix}").write_text(text)
    return read_table([path], Reading(**reading), reinforce.PROMPTS).rows


def test_unnamed_columns_leave_nothing_that_differs_between_processes(tmp_path):
    (row,) = rows_read(tmp_path, "prompt,answer,,\n1+1,2,,\n")
    assert json.loads(row["fields"]) == {"prompt": "1+1", "answer": "2"}


@pytest.mark.parametrize(
    "row",
    [
        dict(prompt="1+1", output="So it is 2.", answer=2),
        dict(messages=chatting.turns("1+1", "So it is 2."), answer="2"),
        dict(messages=chatting.turns("1+1", "")[:1], answer="2"),
    ],
)
def test_the_column_called_answer_is_the_answer(row, tmp_path):
    (found,) = rows_read(tmp_path, json.dumps(row), ".jsonl")
    assert (found["expected"], found.messages) == ("2", [{"role": "user", "content": "1+1"}])


def test_a_few_held_out_prompts_are_each_asked_many_times(tmp_path, monkeypatch):
    monkeypatch.setattr("mlxgpt.jobs.reinforce_job.FEWEST_REPLIES", 9)
    seen, options = [], dict(steps=1, group=2, batch_size=2, max_tokens=4, out=tmp_path / "run")
    result = mlxgpt.reinforce(
        "base", texts=PROMPTS[:10], reward=lambda p, r: seen.append(len(r)) or len(r), **options
    )
    assert result.initial_scores["reward"] == pytest.approx(np.mean(seen[:9]))
    assert result.scores["rows"] == 1 and "standard_error" not in result.scores


@pytest.mark.slow
def test_eval_scores_the_held_out_answers_and_warns_of_the_others(tmp_path):
    rows = chatting.write_rows(
        tmp_path / "a.jsonl", [dict(prompt=p, answer="cat") for p in PROMPTS]
    )
    tuned, run = mlxgpt.finetune("base", rows, steps=1, out=tmp_path / "tuned").run, tmp_path / "a"
    words = [*SMALL[1:], "--reward=r.py:vowels", "--steps=1", "--model", tuned]
    report("reinforce", rows, *words, "--out", run)
    assert len(report("eval", "--model", run, "--each")["examples"]) == 4
    assert "trained on 36 of the 40 rows" in report("eval", rows, "--model", run)["notes"]
    report("reinforce", "prompts.txt", *words, "--out", tmp_path / "b")
    assert "learned from rewards" in refusal("eval", "--model", tmp_path / "b")


@pytest.mark.slow
def test_another_reward_is_not_compared_with_the_old_and_a_moved_one_is_taken(judge, tmp_path):
    moved, run = shutil.copytree("judge", tmp_path / "old/judge"), tmp_path / "run"
    report("reinforce", "prompts.txt", *SMALL, "--reward", moved, "--steps=1", "--out", run)
    moved = moved.parent.rename(tmp_path / "new") / "judge"
    assert report("reinforce", "--resume", "--reward", moved, "--steps=2", "--out", run)["finished"]
    other = ["--reward=r.py:vowels", "--steps=3", "--out", tmp_path / "branch"]
    assert report("reinforce", "--from", run, *other).get("initial_reward") is None
