"""Fine-tuning on conversations and on preferences: what is scored, learned and exported."""

import csv
import json
import math
import runpy
from pathlib import Path

import chatting
import exported
import mlx.core as mx
import needs
import numpy as np
import pytest
import tiny
from chatting import turns, write_rows
from peers import llama_greedy, their_logits
from small_runs import refusal, report

import mlxgpt
from mlxgpt import reference
from mlxgpt.data.dataset import TO_FINETUNE, read
from mlxgpt.data.examples import Row
from mlxgpt.data.options import Reading
from mlxgpt.errors import MlxgptError
from mlxgpt.jobs.preferences import encode_preferences
from mlxgpt.model.build import weights_of
from mlxgpt.model.preference import dpo_loss
from mlxgpt.tokens.conversations import encode_conversations
from mlxgpt.tools.trials import in_float64

ANIMALS = {"cat": "猫", "dog": "犬", "king": "王"}
CHATS = [
    turns(f"{a} {n}", ANIMALS[a], b, ANIMALS[b]) for n in range(8) for a in ANIMALS for b in ANIMALS
]
REWRITING = chatting.CHATML.replace(
    "message['content']", "(message.content if loop.last else message.content[-3:])"
)


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def encoded(messages, model, notes=None):
    row = Row("a.jsonl", 1, {"messages": json.dumps(messages)})
    note = [].append if notes is None else notes.append
    found = encode_conversations([row], model.template, model.context, note)
    assert max(found.lengths) <= model.context
    inputs = [model.tokenizer.decode(row.ids[:-1]) for row in found.rows]
    return inputs, [
        model.tokenizer.decode([ids[at] for at in scored]) for ids, scored, _ in found.rows
    ]


def test_only_the_replies_and_their_ends_are_scored():
    model, messages = (
        chatting.model(),
        turns("who?", "the king", "and?", "my <|im_end|>", system="be"),
    )
    (inputs,), (targets,) = encoded(messages, model)
    assert inputs + "<|im_end|>\n" == model.template.render(messages, False)
    assert targets == "the king<|im_end|>my <|im_end|><|im_end|>"


def test_each_reply_is_learned_from_the_prompt_that_chat_would_give():
    messages = turns("who?", "the king", "and?", "my cat")
    inputs, targets = encoded(messages, chatting.model(template=REWRITING))
    assert targets == ["the king<|im_end|>", "my cat<|im_end|>"] and "\ning<|im_end|>" in inputs[1]


def test_a_long_conversation_loses_no_reply_and_keeps_its_system_message():
    messages, notes = turns(*(f"day {n}" for n in range(40)), system="be"), []
    inputs, targets = encoded(messages, chatting.model(90), notes)
    assert "".join(targets) == "".join(f"day {n}<|im_end|>" for n in range(1, 40, 2))
    assert all(text.startswith("<|im_start|>system\nbe") for text in inputs) and not notes
    _, targets = encoded(
        turns("q" * 99, "z" * 9, "a", "z" * 99, "b", "c"), chatting.model(60), notes
    )
    assert targets == ["z" * 9 + "<|im_end|>", "c<|im_end|>"]
    assert "start off 1 prompt" in notes[0] and "Left out 1 answer (a.jsonl:1)" in notes[1]


def test_every_form_of_a_conversation_gives_the_same_rows():
    clean = [turns("猫?", "yes", system="be"), turns("a", "b", "c", "d")]
    names = {"system": "system", "user": "Human", "assistant": "gpt"}
    shared = [[{"from": names[m["role"]], "value": m["content"]} for m in chat] for chat in clean]
    parts = [
        [m | {"content": [{"type": "text", "text": m["content"]}]} for m in chat] for chat in clean
    ]
    write_rows("clean.jsonl", [{"messages": chat} for chat in clean])
    write_rows("unanswered.jsonl", [{"Messages": chat + turns("more?")} for chat in parts])
    Path("share.json").write_text(
        json.dumps([{"id": 1, "conversations": c} for c in shared], indent=1), "utf-8-sig"
    )
    with Path("sheet.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["messages"], *([json.dumps(chat)] for chat in clean)])
    for path in Path().iterdir():
        table = read([str(path)], Reading(), TO_FINETUNE)
        assert [json.loads(row["messages"]) for row in table.rows] == clean, path


def test_every_form_of_a_preference_gives_the_same_rows():
    reply = lambda text: turns("q", text)  # noqa: E731
    forms = [
        dict(prompt="q", chosen="yes", rejected="no"),
        dict(prompt=turns("q"), chosen=reply("yes")[1:], rejected=reply("no")[1:]),
        dict(prompt="q", chosen=reply("yes"), rejected=reply("no"), messages=reply("yes")),
    ]
    rows = read([write_rows("a.jsonl", forms)], Reading(), TO_FINETUNE).rows
    assert [row.cells for row in rows] == [
        dict(prompt=json.dumps(turns("q")), chosen="yes", rejected="no")
    ] * 3


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"messages": turns("alone")}, "no reply"),
        ({"messages": "hello"}, "a conversation is a list"),
        (
            {"messages": [*turns("a", "b"), dict(role="cook", content="c")]},
            "message 3 has the role 'cook'",
        ),
        (
            {"messages": [*turns("a"), dict(role="assistant")]},
            "message 2 has no `content`",
        ),
        (
            {"messages": [*turns("a"), dict(role="assistant", content=None, tool_calls=[{}])]},
            "message 2 has a tool call without",
        ),
        (dict(prompt="q", chosen=None, rejected=None), "`chosen` is missing"),
        (dict(prompt="q", chosen="same", rejected="same"), "two different replies"),
        (dict(prompt="q", chosen="yes", rejected=""), "`rejected` is missing"),
    ],
)
def test_a_bad_row_is_named(row, cause):
    assert "line 1: " in (
        message := refusal("finetune", write_rows("a.jsonl", [row]), "--model=none")
    )
    assert cause in message


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    folder = tmp_path_factory.mktemp("taught")
    (folder / "text").write_text(
        tiny.text(100) + "犬 sees 王.\n王 sees 猫 or 犬.\n" * 30 + tiny.text(20)
    )
    sizes = tiny.OPTIONS | dict(context=64, width=32, layers=2, preset="modern", steps=150)
    base = mlxgpt.train(folder / "text", out=folder / "base", **sizes).run
    rows = write_rows(folder / "chats.jsonl", [{"messages": chat} for chat in CHATS])
    rates = dict(steps=150, learning_rate=0.01, dropout=0.0)
    return {
        "whole": mlxgpt.finetune(base, rows, out=folder / "whole", **rates).run,
        "lora": mlxgpt.finetune(base, rows, out=folder / "lora", lora=8, **rates).run,
    }


@pytest.mark.parametrize("how", ["whole", "lora"])
def test_a_model_of_ours_learns_to_reply_and_to_end_its_turn(how, taught):
    chat = mlxgpt.chat(taught[how])
    assert [chat.send(text, temperature=0) for text in ("dog 3", "cat")] == ["犬", "猫"]
    assert report("eval", "--model", taught[how])["exact_match"] == 1
    Path("pairs.csv").write_text("instruction,output\ndog 3,犬\ndog 4,猫\n")
    assert report("eval", "pairs.csv", "--model", taught[how])["exact_match"] == 0.5
    more = report("finetune", "pairs.csv", "--model", taught[how], "--steps=1", "--held-out=0")
    assert "one turn" in more["notes"] and "Next: mlxgpt chat" in more["notes"]


@pytest.mark.oracle
@pytest.mark.parametrize("how", ["whole", "lora"])
def test_other_programs_chat_with_an_export_as_we_do(how, taught, tmp_path):
    needs.module("gguf")
    transformers, mlx_lm = needs.module("transformers"), needs.module("mlx_lm")
    ours, messages = mlxgpt.load(taught[how]), turns("dog 3", "犬", "king")
    folder = str(mlxgpt.export(ours, "out"))
    made = transformers.pipeline("text-generation", folder)(
        messages, max_new_tokens=9, do_sample=False
    )
    assert made[0]["generated_text"][-1]["content"] == "王"
    model, tokenizer = mlx_lm.load(folder)
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
    assert ids == ours.template.encode(messages, True)
    assert mlx_lm.generate(model, tokenizer, ids, max_tokens=9) == "王"
    path = mlxgpt.export(ours, tmp_path / "out.gguf")
    found = llama_greedy(
        tmp_path, "llama-completion", "-m", path, "--jinja", "-st", "-p", "dog 3", "-n", 9
    )
    assert found == ours.template.encode(turns("dog 3"), True) + ours.tokenizer.encode("犬")
    assert mlxgpt.chat(folder).send("dog 3", temperature=0) == "犬"


@pytest.mark.oracle
@pytest.mark.parametrize("tied", [None, False])
def test_peft_opens_an_adapter_that_has_learned_its_tokens(tied):
    base = mlxgpt.export(chatting.model(template=None, tied_head=tied), "base")
    rows = write_rows("a.jsonl", [{"messages": chat} for chat in CHATS])
    ours = mlxgpt.load(mlxgpt.finetune(base, rows, lora=2, steps=4, learning_rate=0.1).run)
    assert ours.config.lora_tokens == (300, 301)
    theirs = needs.module("transformers").AutoModelForCausalLM.from_pretrained(base)
    theirs = needs.module("peft").PeftModel.from_pretrained(
        theirs, mlxgpt.export(ours, "out", "peft")
    )
    ids = ours.template.encode(CHATS[0])
    np.testing.assert_allclose(their_logits(theirs, ids), ours.logits(ids), atol=1e-4)


@pytest.mark.parametrize(("beta", "lm_weight"), [(0.1, 0), (0.7, 0.3)])
def test_the_dpo_loss_is_the_references(beta, lm_weight):
    model, said = chatting.model(), [("who?", "the king", "a"), ("猫", "no", "my cat sees a dog")]
    rows = [
        Row("a", 1, dict(prompt=json.dumps(turns(p)), chosen=c, rejected=r)) for p, c, r in said
    ]
    weights, before = (
        in_float64(weights_of(model.network)),
        tiny.random_model(model.config, seed=1)[1],
    )
    expected, references = 0, []
    for prompt, *replies in said:
        ids = model.template.encode(turns(prompt), True)
        replies = [
            [*model.tokenizer.encode(reply), model.template.end_of_turn] for reply in replies
        ]
        references.append(
            [reference.log_probability(before, model.config, ids, r) for r in replies]
        )
        expected += reference.dpo_loss(weights, before, model.config, ids, replies, beta)
        expected -= (
            lm_weight
            * reference.log_probability(weights, model.config, ids, replies[0])
            / len(replies[0])
        )
    batch = encode_preferences(model, rows, print).batch_of([0, 1]) | {
        "reference": np.array(references)
    }
    total, count = dpo_loss(
        model.gpt, {n: mx.array(a) for n, a in batch.items()}, beta=beta, lm_weight=lm_weight
    )
    assert (float(total), float(count)) == (pytest.approx(expected, rel=1e-4), 2)


@pytest.mark.parametrize("flags", [[], ["--lora=8"]])
@pytest.mark.slow
def test_dpo_starts_at_ln_2_and_changes_what_is_written(flags, taught):
    rows = [
        dict(prompt=f"{a} {n}", chosen="王", rejected=ANIMALS[a])
        for a in ("cat", "dog")
        for n in range(20)
    ]
    words = [
        write_rows("a.jsonl", rows),
        "--model",
        taught["lora"],
        *flags,
        "--learning-rate=0.003",
    ]
    options = ["--lm-weight=0.5"] if flags else ["--beta=0.2", "--lm-weight=0"]
    result = report("finetune", *words, "--steps=60", *options)
    before = result["initial_scores"]
    assert before["loss"] == pytest.approx(math.log(2), abs=1e-4)
    assert flags or result["initial_loss"] == pytest.approx(math.log(2), abs=1e-4)
    assert (before["ranked_right"], before["reward_accuracy"]) == (0, 0.5)
    assert result["ranked_right"] == result["reward_accuracy"] == 1
    assert report("eval", "--model", result["run"])["ranked_right"] == 1
    assert mlxgpt.chat(result["run"]).send("cat 3", temperature=0) != "猫"
    Path(result["run"], "reference.json").unlink()
    assert "reference.json is missing" in refusal("finetune", "--resume", "--steps=61")


@pytest.mark.slow
def test_a_checkpoint_that_has_made_the_chosen_replies_unlikely_is_not_the_best(taught):
    """Each rejected reply starts as its chosen one does, so DPO pushes both down."""
    rows = [
        dict(prompt=f"{a} {n}", chosen=ANIMALS[a], rejected=ANIMALS[a] * 2)
        for a in ANIMALS
        for n in range(20)
    ]
    options = dict(lm_weight=0, beta=0.01, learning_rate=0.003, steps=30, eval_every=2)
    result = mlxgpt.finetune(taught["whole"], write_rows("a.jsonl", rows), out="run", **options)
    first, best, last = result.initial_scores, result.best_scores, result.scores
    assert first["chosen_log_prob"] > -0.5 and last["chosen_log_prob"] < -2
    assert last["dpo_loss"] < best["dpo_loss"] and best["chosen_log_prob"] > -0.5
    found = mlxgpt.evaluate(result.run)["chosen_log_prob"]
    assert found == pytest.approx(best["chosen_log_prob"], abs=1e-3)


@pytest.mark.slow
def test_dpo_under_its_defaults_keeps_the_answers_and_learns_the_preference(taught):
    rows = [
        dict(prompt=f"{a} {n}", chosen=ANIMALS[a], rejected=ANIMALS[a] * 2)
        for a in ANIMALS
        for n in range(20)
    ]
    result = mlxgpt.finetune(taught["whole"], write_rows("a.jsonl", rows), out="run")
    last = result.run / "checkpoints" / f"step-{result.step}"
    chats = [{"messages": chat} for chat in CHATS]
    assert mlxgpt.evaluate(last, texts=chats)["exact_match"] == 1
    assert result.scores["chosen_log_prob"] > -0.05 and result.scores["reward_accuracy"] == 1


def test_a_completion_model_keeps_its_form_under_dpo():
    base = mlxgpt.export(exported.model("modern", {"prompt_end": "\n"}), "base")
    rows = write_rows(
        "a.jsonl", [dict(prompt=f"q{n}", chosen="a", rejected="b") for n in range(10)]
    )
    result = report("finetune", rows, "--model", base, "--steps=2")
    assert (
        mlxgpt.load(result["run"]).details.prompt_end == "\n"
        and "Next: mlxgpt sample" in result["notes"]
    )
    Path("text.txt").write_text(tiny.text(60))
    assert "--beta is for DPO" in refusal("finetune", "text.txt", "--model", base, "--beta=1")


def test_the_generated_test_questions_are_right_and_unseen():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/conversations.py"))
    rng = np.random.default_rng(0)
    files = script["generate"](
        " ".join("".join(rng.choice([*"abcdefg"], 5)) for _ in range(900)), 0
    )
    seen = {m["content"] for row in files["train"] for m in row["messages"] if m["role"] == "user"}
    for question, answer in ([m["content"] for m in row["messages"]] for row in files["test"]):
        verb, _, word = question.partition(" ")
        right = {"Spell": answer.split("-") == [*word], "Reverse": [*answer] == [*reversed(word)]}
        assert question not in seen and (
            right[verb] if word else int(answer) == sum(map(int, verb.split("+")))
        )


def test_a_broken_line_after_preferences_is_named():
    path = Path(write_rows("a.jsonl", [dict(prompt="q", chosen="yes", rejected="no")]))
    path.write_text(path.read_text() + '{"prompt": "r", "chosen": "a", "rejected": "b",}\n')
    message = refusal("finetune", path, "--model=none")
    assert "line 2" in message and "'text'" not in message


CASES = Path(__file__).parents[1] / "cases"
THINKING_AND_CALLING = "{{ tools | tojson if tools }}" + chatting.CHATML.replace(
    "message['content']",
    "(message.reasoning_content or '') + message.content"
    " + (message.tool_calls[0].function | tojson if message.tool_calls else '')",
)


def learned_from(name, template, notes):
    rows, model = read([CASES / name], Reading(), TO_FINETUNE).rows, chatting.model(900, template)
    found = encode_conversations(rows, model.template, model.context, notes.append).rows
    decode = model.tokenizer.decode
    return (
        rows,
        [decode(row.ids) for row in found],
        [decode([ids[at] for at in scored]) for ids, scored, _ in found],
    )


def test_a_reply_of_weight_zero_is_context_only():
    _, seen, scored = learned_from("replies_with_weight_zero.jsonl", chatting.CHATML, [])
    assert all("WRONG" in text for text in seen) and not any("WRONG" in text for text in scored)


def test_reasoning_goes_to_the_template_and_one_that_ignores_it_gets_a_warning():
    name, notes = "replies_with_reasoning_field.jsonl", []
    rows, _, scored = learned_from(name, THINKING_AND_CALLING, notes)
    reply = rows[0].messages[-1]
    assert scored[0] == reply["reasoning_content"] + reply["content"] + "<|im_end|>" and not notes
    learned_from(name, chatting.CHATML, notes)
    assert notes == [
        "This model's chat template ignores reasoning, so that of 24 rows is not learned."
    ]


def test_tool_calls_go_to_the_template_and_one_without_tools_names_the_rows():
    rows, seen, scored = learned_from(
        name := "some_rows_call_tools.jsonl", THINKING_AND_CALLING, []
    )
    calling = [number for number, row in enumerate(rows) if row.tools]
    _, call, result, reply = rows[first := calling[0]].messages
    assert isinstance((function := call["tool_calls"][0]["function"])["arguments"], dict)
    assert scored[first] == f"{json.dumps(function)}<|im_end|>{reply['content']}<|im_end|>"
    assert (
        json.dumps(rows[first].tools) in seen[first] and f"tool\n{result['content']}" in seen[first]
    )
    with pytest.raises(MlxgptError, match=f"no tools.* {len(calling)} rows .*{name}:{first + 1},"):
        learned_from(name, chatting.CHATML, [])


def test_a_preference_whose_reply_does_not_fit_is_left_out_whole():
    rows = [
        dict(prompt=f"q{n}", chosen="yes", rejected="z" * (99 if n % 3 else 2)) for n in range(30)
    ]
    path, model = write_rows("a.jsonl", rows), chatting.model(50)
    found = encode_preferences(model, read([path], Reading(), TO_FINETUNE).rows, print)
    assert found.origins == list(range(0, 30, 3))
    result = mlxgpt.finetune(model, path, steps=1, held_out=0.4, lm_weight=0, out="run")
    assert result.initial_loss == pytest.approx(math.log(2), abs=1e-3)
    assert result.initial_scores["loss"] == pytest.approx(math.log(2), abs=1e-3)
