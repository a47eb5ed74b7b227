"""Show examples as a model will see them, with the scored tokens marked."""

from collections.abc import Sequence
from itertools import groupby

from mlxgpt.data.examples import Kind, Row
from mlxgpt.loading import Name, load_config, load_details, load_tokenizer
from mlxgpt.messages import Notify, ignore
from mlxgpt.records import Json
from mlxgpt.tokens.chat_template import CHATML, CHATML_TOKENS, ChatTemplate
from mlxgpt.tokens.completions import Completions
from mlxgpt.tokens.conversations import check_template, encode_conversations
from mlxgpt.tokens.foreign import with_specials
from mlxgpt.tokens.labels import EncodedTexts
from mlxgpt.tokens.preferences import reply_rows
from tokenizer import END_OF_TEXT, Tokenizer

ROWS = 3
NO_LIMIT = 1 << 30


def previews(rows: Sequence[Row], model: Name, note: Notify) -> list[Json]:
    """Each has its `source`, and `parts` of `text` that are `scored` or not.

    Without a model, they are as for one that has no chat template and any context.
    """
    every, rows, kind = rows, rows[:: max(len(rows) // ROWS, 1)][:ROWS], rows[0].kind
    tokenizer, context, template, completes = Tokenizer([]), NO_LIMIT, None, False
    if model is not None:
        tokenizer, context = load_tokenizer(model, note=note), load_config(model, note=note).context
        details = load_details(model, note=note)
        template, completes = details.chat_template, details.prompt_end is not None
        if kind is Kind.CONVERSATION:
            check_template(every, ChatTemplate(template or CHATML, tokenizer), note)
    elif any(row.tools or "tool_calls" in str(row.messages) for row in rows):
        note("How tool calls are written depends on the model. Name one with --model to see them.")
        return []
    if kind is Kind.LABEL:
        texts = EncodedTexts.encode((row["text"] for row in rows), tokenizer, context, ignore)
        return [
            {
                "source": row.name,
                "parts": [part(tokenizer.decode(ids), False), part(row["label"], True)],
            }
            for row, ids in zip(rows, texts.ids, strict=True)
        ]
    rows = reply_rows(rows[:1]) if kind is Kind.PREFERENCE else rows
    if (kind is Kind.COMPLETION and not template) or (kind is Kind.PREFERENCE and completes):
        tokenizer = with_specials(tokenizer, [END_OF_TEXT] if tokenizer.end_of_text is None else [])
        found = Completions.encode(map(Row.as_completion, rows), tokenizer, context, ignore)
    else:
        tokenizer = with_specials(tokenizer, [] if template else CHATML_TOKENS)
        found = encode_conversations(
            rows, ChatTemplate(template or CHATML, tokenizer), context, ignore
        )
    shown = []
    for ids, scored, origin in found.rows:
        runs = groupby(range(len(ids)), key=set(scored).__contains__)
        parts = [
            part(tokenizer.decode([ids[at] for at in run]), is_scored) for is_scored, run in runs
        ]
        side = f" ({('chosen', 'rejected')[origin]})" if kind is Kind.PREFERENCE else ""
        shown.append({"source": rows[origin].name + side, "parts": parts})
    return shown


def part(text: str, scored: bool) -> Json:
    return {"text": text, "scored": scored}
