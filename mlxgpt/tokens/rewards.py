"""A reply with what came before it, as the text that a reward model reads."""

from collections.abc import Iterable, Sequence

from mlxgpt.data.conversations import Message
from mlxgpt.data.examples import Row
from mlxgpt.messages import Caution, Notify, counted
from mlxgpt.tokens.foreign import continuing, prefix_of
from mlxgpt.tokens.labels import TEXT_END, EncodedTexts
from tokenizer import Tokenizer

Exchange = tuple[Sequence[Message], str]  # what was said before, and the reply


def encode_turns(
    turns: Iterable[Exchange], tokenizer: Tokenizer, context: int, note: Notify
) -> EncodedTexts:
    """A line for each message, and one for the reply. A text that is too long loses its start."""
    texts = ("\n".join([*(m["content"].strip() for m in said), r.strip()]) for said, r in turns)
    first, end = prefix_of(tokenizer), continuing(tokenizer).encode(TEXT_END)
    whole, room = [tokenizer.encode(text) + end for text in texts], context - len(first)
    if long := sum(len(ids) > room for ids in whole):
        note(
            Caution(f"Cut the start off {counted(long, 'text')}, to fit a context of {context:,}.")
        )
    return EncodedTexts([first + ids[-room:] for ids in whole], context)


def turns_of(rows: Iterable[Row]) -> list[Exchange]:
    """Of preferences: each chosen reply, and then its rejected one."""
    return [(row.messages, row[side]) for row in rows for side in ("chosen", "rejected")]
