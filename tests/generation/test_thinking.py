"""Thinking is switched through the template, and kept apart from the reply."""

import json
import random

import needs
import pytest
import templates
from chatting import turns
from small_runs import command, refusal, report
from templates import ALWAYS_OPEN, NO_SWITCH, SWITCHED, SWITCHED_OPEN, in_pieces, say, source

import mlxgpt
from mlxgpt.generation.reply import ChatPrompt, Reply

EMPTY, THOUGHT = "<think>\n\n</think>\n\n", "<think>\nThe king, then.\n</think>\n\n"
OTHER_TAGS = "{{ '[ponder]' if enable_thinking }}"
YES_OR_NO = {"type": "array", "items": {"enum": ["yes", "no"]}, "minItems": 1, "maxItems": 1}


def prompt(start, think=None):
    return ChatPrompt(templates.model(source(start=start)), turns("who?"), think=think)


@pytest.mark.parametrize(
    ("start", "think", "end"),
    [
        (SWITCHED, None, ""),
        (SWITCHED, True, ""),
        (SWITCHED, False, EMPTY),
        (SWITCHED_OPEN, None, EMPTY),
        (SWITCHED_OPEN, True, "<think>\n"),
        (SWITCHED_OPEN, False, EMPTY),
        (ALWAYS_OPEN, None, "<think>\n"),
        (ALWAYS_OPEN, True, "<think>\n"),
        (ALWAYS_OPEN, False, EMPTY),
        ("", False, ""),
    ],
)
def test_the_option_reaches_the_prompt(start, think, end):
    made = prompt(start, think)
    assert made.model.tokenizer.decode(made.ids).endswith(f"<|im_start|>assistant\n{end}")


@pytest.mark.parametrize(
    ("start", "think"),
    [("", True), (NO_SWITCH, True), (NO_SWITCH, False), (EMPTY, True), (OTHER_TAGS, True)],
)
def test_an_option_that_the_template_cannot_follow_is_an_error(start, think):
    with pytest.raises(mlxgpt.MlxgptError, match="no way to turn"):
        prompt(start, think)


@pytest.mark.parametrize(
    ("start", "text", "reasoning", "content"),
    [
        (SWITCHED, THOUGHT + "He is </think> here. ", "The king, then.", "He is </think> here. "),
        (SWITCHED, "\n<think>a < b\n\n</thin> c \n", "a < b\n\n</thin> c", ""),
        (SWITCHED, EMPTY + "猫", "", "猫"),
        (SWITCHED, " <thin", "", " <thin"),
        (SWITCHED, " Say <think>this</think>", "", " Say <think>this</think>"),
        (ALWAYS_OPEN, "\nhm</think>so", "hm", "so"),
        (ALWAYS_OPEN, "cut off </thi", "cut off </thi", ""),
        (SWITCHED_OPEN, "plain</think>", "", "plain</think>"),
        (NO_SWITCH, THOUGHT + "He.", "The king, then.", "He."),
    ],
)
def test_the_split_is_the_same_however_the_text_is_cut(start, text, reasoning, content):
    made, rng = prompt(start), random.Random(0)
    for _ in range(30):
        assert in_pieces(made.parser(), text, rng) == Reply(content, reasoning)


def test_thinking_is_streamed_and_the_template_decides_whether_it_is_read_again(monkeypatch):
    say(monkeypatch, THOUGHT + "He is.")
    for keeping, kept in (("", False), ("{{ m.reasoning_content }}", True)):
        model = templates.model(source(start=SWITCHED, reasoning=keeping))
        chat = mlxgpt.chat(model)
        thoughts = [part.reasoning for part in chat.stream_parts("who?") if part.reasoning]
        assert len(thoughts) > 2 and "".join(thoughts) == chat.reasoning == "The king, then."
        assert chat.send("and?") == "He is."
        assert chat.messages[1] == turns("", "He is.")[1] | {"reasoning_content": chat.reasoning}
        assert ("The king" in model.template.render(chat.messages, True)) == kept


def test_a_reply_that_is_all_thinking_says_so(monkeypatch):
    say(monkeypatch, THOUGHT + "He is.")
    chat = mlxgpt.chat(templates.model(source(start=SWITCHED)))
    with pytest.warns(mlxgpt.MlxgptWarning, match="spent all 12 tokens on thinking"):
        assert chat.send("who?", max_tokens=12) == ""


@pytest.mark.parametrize("special", [(), templates.MARKERS], ids=["text", "special"])
@pytest.mark.parametrize("start", [SWITCHED, ALWAYS_OPEN, NO_SWITCH])
def test_a_reply_fits_its_schema_after_thinking(start, special, monkeypatch):
    needs.module("llguidance")
    chat = mlxgpt.chat(templates.model(source(start=start), special))
    if start != NO_SWITCH:  # A random model cannot end its thought, nor end within it.
        with pytest.raises(mlxgpt.MlxgptError, match="spent all 20 tokens on thinking"):
            chat.send("who?", schema=YES_OR_NO, max_tokens=20, temperature=0)
        assert json.loads(chat.send("who?", schema=YES_OR_NO, think=False)) in (["yes"], ["no"])
    say(monkeypatch, "<think>" * (start != ALWAYS_OPEN) + 'Say ["maybe"]?\n</think>')
    assert json.loads(chat.send("who?", schema=YES_OR_NO, seed=0)) in (["yes"], ["no"])
    assert chat.reasoning == 'Say ["maybe"]?'


def test_the_command_shows_thinking_apart(tmp_path, monkeypatch):
    say(monkeypatch, "Hm\x1b[2J.\n</think>\n\nHe is.")
    path = mlxgpt.export(templates.model(source(start=SWITCHED_OPEN)), tmp_path / "model")
    words = ["chat", "--model", path, "--prompt=who?"]
    shown = command(*words, "--think")
    assert shown.stdout == "He is.\n" and shown.stderr.endswith("Hm\\x1b[2J.\n\n")
    assert "\x1b[2mH" in command(*words, "--think", color=True).stderr
    found = report(*words, "--think")
    assert (found["text"], found["reasoning"]) == ("He is.", "Hm\x1b[2J.")
    assert report(*words, "--no-think")["reasoning"] == ""
    assert "on thinking" in command(*words, "--think", "--max-tokens=2").stderr
    plain = mlxgpt.export(templates.model(source()), tmp_path / "plain")
    assert "Leave out --think" in refusal("chat", "--model", plain, "--prompt=who?", "--think")
