"""Write a tokenizer's files, so that other programs give a model the ids that we do."""

import json
from typing import Any

from mlxgpt.convert.hf_tokenizer import OURS, TOKENIZER, TOKENIZER_CONFIG, byte_level_bpe, framing
from mlxgpt.details import ModelDetails
from mlxgpt.records import Json
from mlxgpt.tokens.foreign import ForeignTokenizer, added_token, continuing, prefix_of
from mlxgpt.tokens.labels import TEXT_END
from tokenizer import Tokenizer


def tokenizer_files(tokenizer: Tokenizer, context: int, details: ModelDetails) -> dict[str, Json]:
    """The contents of each file, by its name."""
    if isinstance(tokenizer, ForeignTokenizer):
        definition, roles = tokenizer.definition, tokenizer.roles
    else:
        definition, roles = (
            byte_level_bpe(*tokenizer.to_vocabulary(), tokenizer.split),
            {},
        )
        specials = tokenizer.special_tokens.items()
        definition["added_tokens"] = [added_token(id, name) for name, id in specials]
    if tokenizer.end_of_text is not None:
        roles = roles | {"eos_token": tokenizer.token_bytes(tokenizer.end_of_text).decode()}
    settings: dict[str, Any] = {
        # Left to choose, transformers takes GPT-2's class, which splits words whatever we say.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
        "model_max_length": context,
        "clean_up_tokenization_spaces": False,
        **roles,
    }
    if template := chat_template(details, opening_of(tokenizer)):
        settings["chat_template"] = template
    if details.labels:
        changes = classifier_steps(tokenizer, definition)
        settings[OURS] = {step: definition.get(step) for step in changes}  # to undo them on reading
        settings["model_max_length"] = details.context or context
        if tokenizer.end_of_text is not None:
            settings["pad_token"] = roles["eos_token"]
        definition = definition | changes
    return {TOKENIZER: definition, TOKENIZER_CONFIG: settings}


def classifier_steps(tokenizer: Tokenizer, definition: Json) -> Json:
    """The steps of tokenizer.json that trim a text and end it, as `EncodedTexts` does."""
    steps = [{"type": "Strip", "strip_left": True, "strip_right": True}]
    if definition.get("normalizer"):
        steps.append(definition["normalizer"])
    end = continuing(tokenizer).encode(TEXT_END)
    return {
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "post_processor": framing(tokenizer, prefix_of(tokenizer), end),
    }


def opening_of(tokenizer: Tokenizer) -> str:
    """What a template must write first, since transformers adds no begin-of-text token to one."""
    prefix = prefix_of(tokenizer)
    opening = b"".join(map(tokenizer.token_bytes, prefix)).decode(errors="replace")
    # SentencePiece may leave out its leading space after a special token.
    same = tokenizer.encode(opening + "a", allow_special=True) == prefix + tokenizer.encode("a")
    return opening if same else opening + " "


def chat_template(details: ModelDetails, opening: str = "") -> str | None:
    """The model's own, or one that ends a prompt as fine-tuning on completions did."""
    if details.prompt_end is None:
        return details.chat_template
    start, end = (json.dumps(text, ensure_ascii=False) for text in (opening, details.prompt_end))
    terms = [start] if opening else []
    return "{{ " + " + ".join([*terms, "messages[-1]['content']", end]) + " }}"
