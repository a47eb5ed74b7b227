"""Conversations as ids and batches, in which only the replies and their ends are scored."""

import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mlxgpt.errors import MlxgptError
from mlxgpt.examples.completions import Completions
from mlxgpt.examples.tables import Row
from mlxgpt.messages import Notify, counted, first_few
from mlxgpt.text.fields import Message, replies_in
from mlxgpt.tokens.chat_template import ChatTemplate, shared_length
from mlxgpt.tokens.foreign import continuing


class Conversation(NamedTuple):
    row: Row
    messages: list[Message]
    replies: list[int]  # the places of the messages to learn


class Reply(NamedTuple):
    ids: list[int]  # the prompt, the reply and the token that ends it
    start: int  # of the reply
    cut: bool  # to fit the context


def conversation_of(row: Row) -> Conversation:
    """A prompt and its completion are one turn."""
    if "messages" in row.cells:
        messages = json.loads(row["messages"])
    else:
        said = {"user": row["prompt"], "assistant": row["completion"]}
        messages = [{"role": role, "content": content} for role, content in said.items()]
    return Conversation(row, messages, replies_in(messages))


def encode_conversations(
    conversations: Iterable[Conversation], template: ChatTemplate, context: int, note: Notify
) -> Completions:
    """Each reply is learned from the very prompt that `chat` would give it.

    Usually that prompt goes on from the reply before, and the whole conversation is one row. A new
    row starts where old turns have to be dropped, or where a template rewrites them.
    """
    rows: list[tuple[list[int], list[int]]] = []  # ids, and the places of those to predict
    cut = []
    for conversation in conversations:
        ids: list[int] = []
        for reply in replies_of(conversation, template, context):
            earlier = rows.pop()[1] if ids and reply.ids[: len(ids)] == ids else []
            rows.append((ids := reply.ids, [*earlier, *range(reply.start, len(ids))]))
            cut += [conversation.row.place] * reply.cut
    if cut:
        note(
            f"Cut {counted(len(cut), 'turn')} ({first_few(cut)}), to fit a context of {context:,}."
        )
    return Completions(
        inputs=[ids[:-1] for ids, _ in rows],
        targets=[[ids[at] for at in scored] for ids, scored in rows],
        places=[[at - 1 for at in scored] for _, scored in rows],
        context=context,
    )


def replies_of(conversation: Conversation, template: ChatTemplate, context: int) -> Iterator[Reply]:
    row, messages, replies = conversation
    kept: list[Message] = []
    for before, at in zip([0, *replies], replies, strict=False):
        kept += messages[before:at]
        try:
            reply = reply_to(kept, messages[at], template)
            if (excess := len(reply.ids) - context - 1) > 0:
                kept = template.fitted(kept, reply.start - excess)
                reply = shortened(reply_to(kept, messages[at], template), context)
        except MlxgptError as error:
            raise row.error(str(error)) from error
        yield reply


def reply_to(messages: list[Message], reply: Message, template: ChatTemplate) -> Reply:
    prompt, end = template.encode(messages, reply_next=True), template.end_of_turn
    ids = template.encode([*messages, reply])
    start = max(shared_length(prompt, ids), 1)
    # The prompt's last token may merge with the reply's first. Any earlier difference means that
    # the template writes a prompt in one way before its reply, and in another after it.
    if start < len(prompt) - 1:
        ids, start = prompt + continuing(template.tokenizer).encode(reply["content"]), len(prompt)
    if end is not None:
        ids = ids[: ids.index(end, start) + 1] if end in ids[start:] else [*ids, end]
    return Reply(ids, start, False)


def shortened(reply: Reply, context: int) -> Reply:
    """As a pair is: the prompt loses its start, and a reply that fills the context its end."""
    ids, start, _ = reply
    if len(ids) <= context + 1:
        return reply
    first = max(start - max(context + 1 - (len(ids) - start), context // 2, 1), 0)
    return Reply(ids[first : first + context + 1], start - first, True)
