"""A reply may begin with thinking, between <think> and </think>."""

from collections.abc import Sequence
from enum import Enum, auto

from mlxgpt.data.conversations import Message
from mlxgpt.errors import MlxgptError
from mlxgpt.generation.grammar import Grammar
from mlxgpt.tokens.chat_template import END_THINK, THINK, ChatTemplate


class Thinking(Enum):
    """What to expect of a reply, after a given prompt."""

    OPEN = auto()  # The prompt ends with <think>.
    ON = auto()  # The template has a switch, which is on, and the model writes <think> itself.
    POSSIBLE = auto()  # The template knows of thinking, but has no switch.
    UNKNOWN = auto()  # The template knows nothing of <think>.
    OFF = auto()


def thinking_after(template: ChatTemplate, messages: Sequence[Message]) -> Thinking:
    """Judged from the prompt. It is an error if that cannot give what `template.think` asks for."""
    prompt, think = template.render(messages, True), template.think
    on, off = (template.with_thinking(way).render(messages, True) for way in (True, False))
    if prompt.rstrip().endswith(THINK):
        return Thinking.OPEN
    knows = END_THINK in template.source
    if knows and on != off:
        return Thinking.OFF if prompt == off else Thinking.ON
    if think:
        raise MlxgptError(
            f"This model's chat template has no way to turn on thinking in {THINK} tags. "
            "Leave out --think, or use a model that reasons."
        )
    if not knows:
        return Thinking.UNKNOWN if think is None else Thinking.OFF
    if prompt.rstrip().endswith(END_THINK):
        return Thinking.OFF
    if think is not None:
        raise MlxgptError(
            "This model may think, and its chat template has no way to turn that off. "
            "Leave out --no-think."
        )
    return Thinking.POSSIBLE


def thought_in(grammar: Grammar, thinking: Thinking) -> str:
    """The part of a grammar that comes before the reply itself."""
    if thinking in (Thinking.UNKNOWN, Thinking.OFF):
        return ""
    rest = grammar.until(END_THINK) + r" /\n{1,2}/?"
    if thinking is Thinking.OPEN:
        return rest
    whole = grammar.rule(f"{grammar.text(THINK)} {rest}")
    return whole if thinking is Thinking.ON else f"{whole}?"


class ThinkingSplitter:
    """Divides streamed text into reasoning and the rest, without the white space between them."""

    def __init__(self, thinking: Thinking) -> None:
        self.may_begin = thinking not in (Thinking.OPEN, Thinking.OFF)
        self.inside = thinking is Thinking.OPEN
        self.at_edge = self.inside  # No text has come since a marker.
        self.held = ""  # what may be the start of a marker, with the white space before it

    def split(self, text: str, last: bool = False) -> tuple[str, str]:
        text, self.held, reasoning = self.held + text, "", ""
        if self.may_begin:
            start = text.lstrip()
            if start.startswith(THINK):
                text, self.inside, self.at_edge = start.removeprefix(THINK), True, True
            elif THINK.startswith(start) and not last:
                self.held = text
                return "", ""
            self.may_begin = False
        if self.inside:
            reasoning, closed, text = self.trimmed(text).partition(END_THINK)
            if not closed:
                safe = len(reasoning.rstrip()) if last else safe_length(reasoning, END_THINK)
                self.held = reasoning[safe:]
                return reasoning[:safe], ""
            self.inside, self.at_edge = False, True
        return reasoning.rstrip(), self.trimmed(text)

    def trimmed(self, text: str) -> str:
        if self.at_edge:
            text = text.lstrip()
            self.at_edge = not text
        return text


def safe_length(text: str, marker: str) -> int:
    """How much of the text is surely neither part of a marker, nor white space before one."""
    places = range(max(len(text) - len(marker), 0), len(text) + 1)
    return len(text[: next(at for at in places if marker.startswith(text[at:]))].rstrip())
