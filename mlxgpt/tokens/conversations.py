"""Conversations as ids, in which only the replies and their ends are scored."""

from collections.abc import Iterator, Sequence

from mlxgpt.data.conversations import Message, replies_in
from mlxgpt.data.examples import Row
from mlxgpt.errors import MlxgptError
from mlxgpt.messages import Caution, Notify, counted, first_few
from mlxgpt.tokens.chat_template import ChatTemplate, shared_length
from mlxgpt.tokens.completions import (
    Completions,
    ScoredIds,
    nothing_fits,
    reply_fits,
    report_lengths,
)
from mlxgpt.tokens.foreign import continuing

PROBE = "a_word_that_no_template_has"


def encode_conversations(
    rows: Sequence[Row], template: ChatTemplate, context: int, note: Notify, cut: bool = False
) -> Completions:
    """Each reply is learned from the very prompt that `chat` would give it.

    Usually that prompt goes on from the reply before, and the whole conversation is one row. A new
    row starts where old turns have to be dropped, or where a template rewrites them.
    """
    check_template(rows, template, note)
    found, shortened, too_long = list[ScoredIds](), 0, []
    for number, row in enumerate(rows):
        before: list[int] = []
        for ids, start in replies_of(row, template.with_tools(row.tools), context):
            if not (cut or reply_fits(start, len(ids) - start, context)):
                too_long.append(row.name)
                continue
            if len(ids) > context + 1:
                first = max(start - max(context + 1 - (len(ids) - start), context // 2, 1), 0)
                ids, start, shortened = (
                    ids[first : first + context + 1],
                    start - first,
                    shortened + 1,
                )
            earlier = found.pop().scored if before and ids[: len(before)] == before else []
            found.append(ScoredIds(before := ids, [*earlier, *range(start, len(ids))], number))
    report_lengths(shortened, too_long, context, note)
    if not found:
        raise nothing_fits(context)
    return Completions(found, context)


def check_template(rows: Sequence[Row], template: ChatTemplate, note: Notify) -> None:
    """A template passes over what it does not know, without a word."""
    calling, reasoning = [], 0
    for row in rows:
        messages = row.messages
        if row.tools or any("tool_calls" in m or m["role"] == "tool" for m in messages):
            calling.append(row.name)
        reasoning += any("reasoning_content" in message for message in messages)
    call = {"id": "123456789", "type": "function", "function": {"name": PROBE, "arguments": {}}}
    if calling and not writes(template, {"tool_calls": [call]}):
        raise MlxgptError(
            f"This model's chat template has no tools, used in {counted(len(calling), 'row')} "
            f"({first_few(calling, 10)}). Remove those rows, or take a model that calls tools."
        )
    if reasoning and not writes(template, {"reasoning_content": PROBE}):
        note(
            Caution(
                f"This model's chat template ignores reasoning, "
                f"so that of {counted(reasoning, 'row')} is not learned."
            )
        )


def writes(template: ChatTemplate, fields: Message) -> bool:
    turns = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "", **fields}]
    try:
        return PROBE in template.render(turns, reply_next=False)
    except MlxgptError:
        return False


def replies_of(row: Row, template: ChatTemplate, context: int) -> Iterator[tuple[list[int], int]]:
    """Each after as many earlier turns as fit."""
    messages, kept = row.messages, list[Message]()
    replies = replies_in(messages)
    for before, at in zip([0, *replies], replies, strict=False):
        kept += messages[before:at]
        try:
            ids, start = reply_to(kept, messages[at], template)
            if (excess := len(ids) - context - 1) > 0:
                kept = template.fitted(kept, start - excess)
                ids, start = reply_to(kept, messages[at], template)
        except MlxgptError as error:
            raise row.error(str(error)) from error
        yield ids, start


def reply_to(
    messages: list[Message], reply: Message, template: ChatTemplate
) -> tuple[list[int], int]:
    """The ids of the prompt, the reply and the token that ends it, and where the reply starts."""
    prompt, end = template.encode(messages, reply_next=True), template.end_of_turn
    ids = template.encode([*messages, reply])
    start = max(shared_length(prompt, ids), 1)
    # The prompt's last token may merge with the reply's first. Any earlier difference means that
    # the template writes a prompt in one way before its reply, and in another after it.
    if start < len(prompt) - 1 and not reply.keys() & {"reasoning_content", "tool_calls"}:
        ids, start = prompt + continuing(template.tokenizer).encode(reply["content"]), len(prompt)
    if end is not None:
        ids = ids[: ids.index(end, start) + 1] if end in ids[start:] else [*ids, end]
    return ids, start
