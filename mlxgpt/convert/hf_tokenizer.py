"""A Hugging Face folder's tokenizer files, in and out."""

import json
from pathlib import Path
from typing import Any

from mlxgpt.config import ModelDetails
from mlxgpt.convert.hf_json import (
    REMEDY,
    Accepted,
    first_of,
    read_json,
    read_text,
    refuse_others,
    section,
)
from mlxgpt.errors import MlxgptError
from tokenizer import END_OF_TEXT, Tokenizer, TokenizerError

TOKENIZER, TOKENIZER_CONFIG = "tokenizer.json", "tokenizer_config.json"
VOCAB, MERGES = "vocab.json", "merges.txt"  # the older way to store the same

BYTE_LEVEL: Accepted = {"type": ("ByteLevel",), "add_prefix_space": (False,)}
BPE: Accepted = {
    "type": ("BPE",),
    "dropout": (None, 0),
    "continuing_subword_prefix": (None, ""),
    "end_of_word_suffix": (None, ""),
    "ignore_merges": (False,),
}
ADDED_TOKEN: Accepted = {
    "special": (True,),
    "single_word": (False,),
    "lstrip": (False,),
    "rstrip": (False,),
}
ADDS_NOTHING: Accepted = dict.fromkeys(
    ("add_prefix_space", "add_bos_token", "add_eos_token", "do_lower_case"), (False, None)
)


def has_tokenizer(folder: Path) -> bool:
    return (folder / TOKENIZER).is_file() or all((folder / n).is_file() for n in (VOCAB, MERGES))


def read_tokenizer(folder: Path) -> Tokenizer:
    """A byte-level BPE. Any step that would give other ids than ours is refused."""
    if not has_tokenizer(folder):
        raise MlxgptError(
            f"{folder} has no {TOKENIZER}, nor {VOCAB} and {MERGES}. If the model has a byte-level "
            "BPE, put its files there. mlxgpt does not implement SentencePiece or WordPiece."
        )
    if (path := folder / TOKENIZER_CONFIG).is_file():
        refuse_others(read_json(path), ADDS_NOTHING, path)
    try:
        return from_one_file(folder) if (folder / TOKENIZER).is_file() else from_two_files(folder)
    except TokenizerError as error:
        raise MlxgptError(
            f"The tokenizer in {folder} is damaged, or of a kind that mlxgpt lacks. {error}"
        ) from error


def from_one_file(folder: Path) -> Tokenizer:
    path = folder / TOKENIZER
    content = read_json(path)
    model, splitter = section(content, "model", path), section(content, "pre_tokenizer", path)
    added = section(content, "added_tokens", path, list)
    if not all(isinstance(token, dict) and type(token.get("id")) is int for token in added):
        raise MlxgptError(f"{path} has a damaged entry, added_tokens. {REMEDY}")
    refuse_others(content, {"normalizer": (None,)}, path)
    refuse_others(model, BPE, path, "model.")
    refuse_others({"type": None} | splitter, BYTE_LEVEL, path, "pre_tokenizer.")
    # transformers saves "add nothing" as a template that holds the text alone.
    alone = [{"Sequence": {"id": "A", "type_id": 0}}]
    finishers = {"type": ("ByteLevel", "TemplateProcessing"), "single": (alone,)}
    refuse_others(section(content, "post_processor", path), finishers, path, "post_processor.")
    for token in added:
        refuse_others(token, ADDED_TOKEN, path, f"added token {token['id']}'s ")
    specials = {str(token.get("content")): token["id"] for token in added}
    merges = section(model, "merges", path, list)
    return Tokenizer.from_vocabulary(
        section(model, "vocab", path) | specials,
        [merge.split(" ") if isinstance(merge, str) else merge for merge in merges],  # type: ignore[misc]
        split="gpt2" if splitter.get("use_regex", True) else "none",
        special_tokens=specials,
    )


def from_two_files(folder: Path) -> Tokenizer:
    vocab, lines = read_json(folder / VOCAB), read_text(folder / MERGES).splitlines()
    lines = [line.strip() for line in lines if line.strip() and not line.startswith("#version")]
    merges = [line.partition(" ")[::2] for line in lines]
    return Tokenizer.from_vocabulary(vocab, merges, special_tokens=vocab.keys() & {END_OF_TEXT})


def tokenizer_files(
    tokenizer: Tokenizer, context: int, details: ModelDetails
) -> dict[str, dict[str, Any]]:
    """The contents of each file, by its name."""
    vocab, merges = tokenizer.to_vocabulary()
    level = first_of(BYTE_LEVEL) | {"trim_offsets": True, "use_regex": tokenizer.split == "gpt2"}
    added = [
        {"id": token, "content": name, "normalized": False, **first_of(ADDED_TOKEN)}
        for name, token in tokenizer.special_tokens.items()
    ]
    definition = {
        "version": "1.0",
        "added_tokens": added,
        "normalizer": None,
        "pre_tokenizer": level,
        "post_processor": None,
        "decoder": level,
        # As pairs, because `tokenizers` skips a merge in one string if it starts with "#version".
        "model": first_of(BPE) | {"vocab": vocab, "merges": merges},
    }
    settings = {
        # Left to choose, transformers takes GPT-2's class, which splits words whatever we say.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"],
        "model_max_length": context,
        "clean_up_tokenization_spaces": False,
    }
    if tokenizer.end_of_text is not None:
        settings["eos_token"] = END_OF_TEXT
    if template := chat_template(details):
        settings["chat_template"] = template
    return {TOKENIZER: definition, TOKENIZER_CONFIG: settings}


def chat_template(details: ModelDetails) -> str | None:
    """Has other tools end a prompt as fine-tuning did. Such a model knows no earlier turns."""
    if details.prompt_end is None:
        return None
    ending = json.dumps(details.prompt_end, ensure_ascii=False)
    return "{{ messages[-1]['content'] + " + ending + " }}"
