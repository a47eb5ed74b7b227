"""A tokenizer as GGUF holds it. llama.cpp has its ways to split text built in, by name."""

import json
from typing import TYPE_CHECKING

from mlxgpt.convert.hf_tokenizer import QWEN3_5_WORDS, QWEN_WORDS, WORDS
from mlxgpt.convert.tokenizer_export import chat_template
from mlxgpt.details import ModelDetails
from mlxgpt.errors import MlxgptError
from mlxgpt.records import Json
from mlxgpt.tokens.foreign import BYTE_TOKEN, ForeignTokenizer, prefix_of
from tokenizer import Tokenizer

if TYPE_CHECKING:
    from gguf import GGUFWriter

REMEDY = "Use --format hf, or train with --preset modern."
NEVER_IN_TEXT = "\xff"  # how the vocabulary spells the byte 0xff, which UTF-8 does not use
SPLITS = {
    ("gpt2",): "gpt-2",
    ("digits", "gpt2"): "smollm",
    (WORDS % "{1,3}", "bytes"): "llama-bpe",
    (QWEN_WORDS, "bytes"): "qwen2",
    (QWEN3_5_WORDS, "bytes"): "qwen35",
}
SENTENCEPIECE = "default"


def split_name(tokenizer: Tokenizer) -> str:
    """What llama.cpp calls this tokenizer's split. One that would give other ids is refused."""
    if tokenizer.split == "none":
        raise MlxgptError(
            "llama.cpp splits text into words before it merges, and this model's tokenizer merges "
            f"across spaces, so the ids would differ. {REMEDY}"
        )
    if isinstance(tokenizer, ForeignTokenizer) and tokenizer.is_unigram:
        raise MlxgptError("mlxgpt cannot write a Unigram tokenizer for llama.cpp. Use --format hf.")
    if not tokenizer.merges:
        raise MlxgptError(
            "llama.cpp needs a tokenizer with at least one merge, and this one has bytes alone. "
            "Use --format hf, or train with --preset modern and a larger --vocab-size."
        )
    if not isinstance(tokenizer, ForeignTokenizer):
        return "gpt-2" if tokenizer.split == "gpt2" else "qwen2"
    definition = tokenizer.definition
    if not tokenizer.byte_level and definition["model"].get("byte_fallback"):
        return SENTENCEPIECE
    steps = split_steps(tokenizer)
    if steps not in SPLITS or definition.get("normalizer") not in (None, {"type": "NFC"}):
        raise MlxgptError(
            "mlxgpt cannot tell llama.cpp how this model's tokenizer splits text. "
            "Use --format hf, and llama.cpp's own convert_hf_to_gguf.py."
        )
    return SPLITS[steps]


def split_steps(tokenizer: ForeignTokenizer) -> tuple[str, ...]:
    splitter = tokenizer.definition.get("pre_tokenizer") or {}
    return tuple(map(step_name, splitter.get("pretokenizers", [splitter])))


def step_name(step: Json) -> str:
    match step:
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return "gpt2" if step.get("use_regex", True) else "bytes"
        case {"type": "Digits", "individual_digits": True}:
            return "digits"
        case {"type": "Split", "pattern": {"Regex": str(pattern)}, "behavior": "Isolated"}:
            return pattern
    return json.dumps(step)


def require_few_ends(tokenizer: Tokenizer, details: ModelDetails) -> None:
    prefix, stops = prefix_of(tokenizer), details.stops(tokenizer.end_of_text)
    if len(prefix) > 1 or len(stops) > 3:
        raise MlxgptError(
            "GGUF holds one token that begins a text and three that end one, and this model has "
            f"{len(prefix)} and {len(stops)}. Use --format hf."
        )


def add_tokenizer(
    writer: "GGUFWriter", tokenizer: Tokenizer, details: ModelDetails, rows: int
) -> None:
    """`rows` counts the embedding's spare ones too, each of which needs a name."""
    from gguf import TokenType

    split, (vocab, merges) = split_name(tokenizer), tokenizer.to_vocabulary()
    names = {id: name for name, id in vocab.items()}
    foreign = tokenizer if isinstance(tokenizer, ForeignTokenizer) else None

    def type_of(id: int) -> TokenType:
        if id not in names:
            return TokenType.UNUSED
        if names[id] in tokenizer.special_tokens:
            return TokenType.CONTROL
        # Gemma lists its runs of spaces as added, but a text reaches them by merges.
        if foreign and id in foreign.added and not (split == SENTENCEPIECE and "▁" in names[id]):
            return TokenType.USER_DEFINED
        is_byte = split == SENTENCEPIECE and BYTE_TOKEN.fullmatch(names[id])
        return TokenType.BYTE if is_byte else TokenType.NORMAL

    writer.add_tokenizer_model("llama" if split == SENTENCEPIECE else "gpt2")
    writer.add_tokenizer_pre(split)
    writer.add_token_list([names.get(id, f"[PAD{id}]") for id in range(rows)])
    writer.add_token_types(list(map(type_of, range(rows))))
    if foreign and split == SENTENCEPIECE:  # It merges whichever pair makes the highest score.
        ranks = {vocab["".join(pair)]: rank for rank, pair in reversed([*enumerate(merges)])}
        writer.add_token_scores([-float(ranks.get(id, len(merges))) for id in range(rows)])
        writer.add_add_space_prefix(foreign.adds_space)
    else:
        writer.add_token_merges([" ".join(pair) for pair in merges])
    # Left out, both ids would be 11, an ordinary token.
    prefix, stops = prefix_of(tokenizer), details.stops(tokenizer.end_of_text)
    writer.add_bos_token_id(prefix[0] if prefix else details.start or 0)
    writer.add_add_bos_token(bool(prefix))
    writer.add_eos_token_id(stops[0] if stops else vocab.get(NEVER_IN_TEXT, 0))
    for add, id in zip((writer.add_eot_token_id, writer.add_eom_token_id), stops[1:], strict=False):
        add(id)
    if template := chat_template(details):
        writer.add_chat_template(template)
