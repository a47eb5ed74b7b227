"""A conversation keeps its cache, its system message and its place."""

import os
import pty
import re
import select
import signal
import subprocess
import sys
from dataclasses import replace

import chatting
import exported
import needs
import pytest
from chatting import turns
from small_runs import PATIENCE, command, refusal, report

import mlxgpt
from mlxgpt.generation.engine import Engine

ASKED = ["the king", "sees 猫", "my cat?"]


def fresh_reply(model, messages, **options):
    """With no cache from the turns before."""
    chat = mlxgpt.chat(model)
    chat.messages = messages[:-1]
    return chat.send(messages[-1]["content"], **options)


def test_the_kept_prefix_changes_no_reply_and_saves_reading(monkeypatch):
    model, requests, add = chatting.model(400), [], Engine.add
    monkeypatch.setattr(
        Engine, "add", lambda e, request: requests.append(request) or add(e, request)
    )
    chat, options = mlxgpt.chat(model, system="be a cat"), dict(max_tokens=6, seed=3)
    for text in ASKED:
        expected = fresh_reply(model, [*chat.messages, *turns(text)], **options)
        assert chat.send(text, **options) == expected
    fresh, kept = requests[-2:]
    assert fresh.cached == 0 and kept.cached > len(kept.prompt) / 2
    chat.reset()
    assert chat.messages == turns(system="be a cat")


def test_the_models_own_sampling_is_the_default():
    plain = chatting.model()
    greedy = replace(plain, details=replace(plain.details, sampling={"temperature": 0}))
    expected = mlxgpt.chat(plain).send("the king", temperature=0, max_tokens=20)
    assert mlxgpt.chat(greedy).send("the king", max_tokens=20) == expected
    assert mlxgpt.chat(greedy).send("the king", max_tokens=20, temperature=2, seed=0) != expected


def test_a_reply_that_is_cut_off_says_so_and_names_its_limit():
    chat = mlxgpt.chat(chatting.model(60), note=(notes := []).append)
    chat.send("the king", max_tokens=3, temperature=0)
    assert chat.finish_reason == "length" and "after 3 tokens. Raise --max-tokens" in notes[0]
    chat.reset()
    whole = chat.send("the king", temperature=0)
    assert "Shorten the conversation" in notes[1]
    chat.reset()
    chat.send("the king", temperature=0, stop=whole[-3:])
    assert chat.finish_reason == "stop" and len(notes) == 2


def test_a_full_context_drops_the_oldest_turns_and_keeps_the_system_message():
    model, notes = chatting.model(150), []
    chat = mlxgpt.chat(model, system="be a cat", note=notes.append)
    for number in range(8):
        reply = chat.send(f"day {number}", max_tokens=4, temperature=0)
        assert len(model.template.encode(chat.messages[:-1], True)) + 4 <= 150
        assert reply == fresh_reply(model, chat.messages[:-1], max_tokens=4, temperature=0)
    assert [m["role"] for m in chat.messages[:2]] == ["system", "user"]
    assert chat.messages[1]["content"] != "day 0" and "context is full" in "".join(notes)
    before = list(chat.messages)
    with pytest.raises(mlxgpt.MlxgptError, match="Shorten the message"):
        chat.send("🙂" * 50)
    assert chat.messages == before


def test_a_reply_that_is_stopped_is_kept_as_far_as_it_came():
    chat = mlxgpt.chat(model := chatting.model())
    pieces = chat.stream("the king", temperature=0)
    begun = next(pieces) + next(pieces)
    pieces.close()
    assert chat.messages == turns("the king", begun) and chat.finish_reason == "cancelled"
    expected = fresh_reply(model, turns("the king", begun, "and?"), max_tokens=5, temperature=0)
    assert chat.send("and?", max_tokens=5, temperature=0) == expected


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return mlxgpt.export(chatting.model(100_000), tmp_path_factory.mktemp("chat") / "model")


def test_the_command_takes_one_prompt_or_a_line_for_each_turn(folder):
    words = ["chat", "--model", folder, "--system=be a cat", "--seed=1", "--max-tokens=5"]
    chat = mlxgpt.chat(folder, system="be a cat")
    first, second = (chat.send(text, seed=1, max_tokens=5) for text in ("one", "two\nlines"))
    assert (
        report(*words, "--prompt=one")["text"]
        == report(*words, "--prompt=-", input="one")["text"]
        == first
    )
    assert report(*words, "--prompt=one")["finish_reason"] == "length"
    assert "cut off after 5 tokens" in command(*words, "--prompt=one").stderr
    shown = [
        command(*words, "--prompt=one").stdout,
        command(*words, input="one\r\n\ntwo\\\nlines\n").stdout,
    ]
    assert shown[1].startswith(shown[0]) and second[0] in shown[1][len(shown[0]) :]
    assert command(*words, input="one\n/RESET\none\n/exit\none\n").stdout == shown[0] * 2


def test_a_model_that_was_never_taught_says_so(tmp_path):
    path = mlxgpt.export(exported.model("modern"), tmp_path / "my model")
    message = refusal("chat", "--model", path)
    assert "never taught to chat" in message and f"finetune chats.jsonl --model '{path}'" in message


def test_at_a_terminal_lines_are_edited_and_ctrl_c_stops_only_the_reply(folder):
    needs.module("readline")
    ours, theirs = pty.openpty()
    words = ["chat", "--model", folder, "--temperature=0", "--max-tokens=99999"]
    ends, env = dict(stdin=theirs, stdout=theirs, stderr=theirs), os.environ | {"TERM": "dumb"}
    running = subprocess.Popen([sys.executable, "-m", "mlxgpt", *words], env=env, **ends)

    def read_until(pattern, seen=b""):
        while not re.search(pattern, seen, re.DOTALL):
            assert select.select([ours], [], [], PATIENCE)[0], seen
            seen += os.read(ours, 4096)

    try:
        read_until(rb"> \Z")
        os.write(ours, b"the king\n")
        read_until(rb"king.{200}")
        running.send_signal(signal.SIGINT)
        read_until(rb"\n> \Z")
        os.write(ours, b"reset\x01/\n")  # Ctrl-A goes to the start of the line.
        read_until(rb"starts again.*> \Z")
        os.write(ours, b"\x04")
        assert running.wait(PATIENCE) == 0
    finally:
        running.kill()
        os.close(ours)
        os.close(theirs)


@pytest.mark.oracle
def test_smollm2_instruct_gives_the_replies_of_transformers():
    needs.hub()
    name, transformers = "HuggingFaceTB/SmolLM2-135M-Instruct", needs.module("transformers")
    theirs = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    tokenizer, chat, messages = (
        transformers.AutoTokenizer.from_pretrained(name),
        mlxgpt.chat(name),
        [],
    )
    for text in ("What is the capital of France?", "And of Japan?", "Name one river in the first."):
        messages += turns(text)
        ids = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        made = theirs.generate(**ids, max_new_tokens=24, do_sample=False)[
            0, ids.input_ids.shape[1] :
        ]
        messages.append(
            {"role": "assistant", "content": tokenizer.decode(made, skip_special_tokens=True)}
        )
        assert chat.send(text, max_tokens=24, temperature=0) == messages[-1]["content"]
    assert "Paris" in messages[1]["content"]
