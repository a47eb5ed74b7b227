"""Read a Hugging Face folder's tokenizer files."""

from contextlib import suppress
from pathlib import Path

from mlxgpt.convert.hf_json import (
    REMEDY,
    Accepted,
    first_of,
    read_json,
    read_optional,
    read_text,
    refuse_others,
    section,
)
from mlxgpt.convert.sentencepiece_model import read_sentencepiece
from mlxgpt.errors import MlxgptError
from mlxgpt.records import Json
from mlxgpt.tokens.foreign import ForeignTokenizer, added_token
from tokenizer import END_OF_TEXT, Tokenizer, TokenizerError

TOKENIZER, TOKENIZER_CONFIG = "tokenizer.json", "tokenizer_config.json"
VOCAB, MERGES = "vocab.json", "merges.txt"  # the older way to store the same
ADDED, SPECIALS, TEMPLATE = "added_tokens.json", "special_tokens_map.json", "chat_template.jinja"
SENTENCEPIECE_MODEL = "tokenizer.model"
TOKENIZER_FILES = [
    TOKENIZER,
    TOKENIZER_CONFIG,
    VOCAB,
    MERGES,
    SENTENCEPIECE_MODEL,
    ADDED,
    SPECIALS,
    TEMPLATE,
]
ROLES = ("bos_token", "eos_token", "pad_token", "unk_token")
OURS = "mlxgpt"  # the entry for what only we need; transformers carries it along unread
# How Llama 3 and Qwen split a text. They differ in how many digits go together.
WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}%s"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_WORDS = WORDS % ""
# Qwen3.5 keeps combining marks with their letters.
QWEN3_5_WORDS = QWEN_WORDS.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(
    r"\s\p{L}", r"\s\p{L}\p{M}"
)
IMAGE_TOKEN = "<image_soft_token>"  # Gemma 3's models for text alone have no row for it.

# With these settings a tokenizer is one that our own BPE can run.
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


def has_tokenizer(folder: Path) -> bool:
    ways = ([TOKENIZER], [VOCAB, MERGES], [SENTENCEPIECE_MODEL])
    return any(all((folder / name).is_file() for name in names) for names in ways)


def read_tokenizer(folder: Path) -> Tokenizer:
    """Our own BPE if that gives the same ids, so that GPT-2 needs no other package."""
    if not has_tokenizer(folder):
        raise MlxgptError(
            f"{folder} has no {TOKENIZER}, nor {VOCAB} and {MERGES}, nor {SENTENCEPIECE_MODEL}. "
            f"Load its tokenizer in transformers and call save_pretrained, which writes one."
        )
    path = folder / TOKENIZER
    settings = read_optional(folder / SPECIALS) | read_optional(folder / TOKENIZER_CONFIG)
    roles = {role: name for role in ROLES if (name := name_of(settings.get(role)))}
    if path.is_file():
        definition = read_json(path) | section(settings, OURS, folder / TOKENIZER_CONFIG)
    elif not (folder / MERGES).is_file():
        definition, own_roles = read_sentencepiece(folder / SENTENCEPIECE_MODEL)
        settings, roles = {"add_bos_token": True} | settings, own_roles | roles
    else:
        definition = from_two_files(folder, settings)
        roles = dict.fromkeys(ROLES[:2], END_OF_TEXT) | roles  # as GPT-2's class assumes
    model = section(definition, "model", path)
    accepted = {key: BPE[key] for key in list(BPE)[:4]} | {"type": ("BPE", "Unigram")}
    refuse_others({"type": "BPE"} | model, accepted, path, "model.")
    add_tokens(definition, folder, settings, roles)
    known = {token["content"] for token in definition["added_tokens"]}
    roles = {role: name for role, name in roles.items() if name in known}
    try:
        if not path.is_file() and settings.get("add_bos_token") and "bos_token" in roles:
            return with_prefix(ForeignTokenizer(definition, roles))
        with suppress(MlxgptError, TokenizerError):
            if set(roles.values()) <= {END_OF_TEXT}:
                return own_bpe(definition, path)
        return ForeignTokenizer(definition, roles)
    except TokenizerError as error:
        raise MlxgptError(f"The tokenizer in {folder} is damaged. {error} {REMEDY}") from error


def name_of(token: object) -> str | None:
    """Settings give a token by its text, or as an object."""
    name = token.get("content") if isinstance(token, dict) else token
    return name if isinstance(name, str) else None


def from_two_files(folder: Path, settings: Json) -> Json:
    refuse_others(settings, {"do_lower_case": (False, None)}, folder / TOKENIZER_CONFIG)
    vocab, lines = read_json(folder / VOCAB), read_text(folder / MERGES).splitlines()
    lines = [line.strip() for line in lines if line.strip() and not line.startswith("#version")]
    merges = [line.partition(" ")[::2] for line in lines]
    split = "qwen2" if is_qwen(folder, settings) else "gpt2"
    definition = byte_level_bpe(vocab, merges, split, bool(settings.get("add_prefix_space")))
    return definition | {"normalizer": {"type": "NFC"} if split == "qwen2" else None}


def is_qwen(folder: Path, settings: Json) -> bool:
    """The two files do not say how to split a text. The class that transformers would take does."""
    config = read_optional(folder / "config.json")
    named = str(settings.get("tokenizer_class") or config.get("tokenizer_class"))
    if str(config.get("model_type")).startswith("qwen3_5"):
        raise MlxgptError(
            f"{folder} lacks {TOKENIZER}, which says how Qwen3.5 splits a text. {REMEDY}"
        )
    if config.get("model_type") == "qwen3" and not named.startswith("GPT2"):
        return True
    return config.get("model_type") == "qwen2" or named.startswith("Qwen2")


def add_tokens(definition: Json, folder: Path, settings: Json, roles: dict[str, str]) -> None:
    """Gather the added tokens of all the files in `definition`, as transformers does."""
    path = folder / TOKENIZER
    is_unigram = definition["model"].get("type") == "Unigram"
    vocab = section(definition["model"], "vocab", path, list if is_unigram else dict)
    rows = read_optional(folder / "config.json").get("vocab_size")
    listed = section(settings, "added_tokens_decoder", folder / TOKENIZER_CONFIG).items()
    try:
        vocab = {name: id for id, (name, _) in enumerate(vocab)} if is_unigram else vocab
        tokens = [
            *({"id": id, "content": name} for name, id in read_optional(folder / ADDED).items()),
            *({"id": vocab[name], "content": name} for name in roles.values() if name in vocab),
            *({"id": int(id), **token} for id, token in listed),
            *section(definition, "added_tokens", path, list),
        ]
        by_id = {
            token["id"]: token
            for token in tokens
            if (token["id"], token["content"]) != (rows, IMAGE_TOKEN)
        }
        extra = settings.get("additional_special_tokens") or settings.get("extra_special_tokens")
        specials = {*roles.values(), *map(name_of, extra or ())}
        definition["added_tokens"] = [
            added_token(id, token["content"]) | {"special": False} | token
            | ({"special": True} if token["content"] in specials else {})
            for id, token in sorted(by_id.items())
        ]  # fmt: skip
    except (TypeError, ValueError, KeyError):
        raise MlxgptError(f"{folder} has a damaged entry, added_tokens. {REMEDY}") from None
    # The library numbers added tokens by itself, and would pass over a gap in silence.
    new = [token["id"] for token in definition["added_tokens"] if token["content"] not in vocab]
    if new != list(range(len(vocab), len(vocab) + len(new))):
        raise MlxgptError(f"In {folder}, the added_tokens do not follow the vocabulary. {REMEDY}")


def with_prefix(tokenizer: ForeignTokenizer) -> ForeignTokenizer:
    start = tokenizer.special_tokens[tokenizer.roles["bos_token"]]
    finisher = framing(tokenizer, [start], [])
    return ForeignTokenizer(tokenizer.definition | {"post_processor": finisher}, tokenizer.roles)


def framing(tokenizer: Tokenizer, before: list[int], after: list[int]) -> Json:
    """The post-processor that puts these ids around every text."""
    names = {id: name for name, id in tokenizer.to_vocabulary()[0].items()}
    start, end = (
        [{"SpecialToken": {"id": names[id], "type_id": 0}} for id in ids] for ids in (before, after)
    )
    first, second = ({"Sequence": {"id": name, "type_id": 0}} for name in "AB")
    return {
        "type": "TemplateProcessing",
        "single": [*start, first, *end],
        "pair": [*start, first, second, *end],
        "special_tokens": {
            names[id]: {"id": names[id], "ids": [id], "tokens": [names[id]]}
            for id in before + after
        },
    }


def own_bpe(content: Json, path: Path) -> Tokenizer:
    """Any step that would give other ids than ours raises an error."""
    model, splitter = content["model"], section(content, "pre_tokenizer", path)
    refuse_others(content, {"normalizer": (None,)}, path)
    refuse_others(model, BPE, path)
    split = "gpt2" if splitter.get("use_regex", True) else "none"
    if splitter == splitter_for("qwen2"):
        split = "qwen2"
    else:
        refuse_others({"type": None} | splitter, BYTE_LEVEL, path)
    # transformers saves "add nothing" as a template that holds the text alone.
    alone = [{"Sequence": {"id": "A", "type_id": 0}}]
    finishers = {"type": ("ByteLevel", "TemplateProcessing"), "single": (alone,)}
    refuse_others(section(content, "post_processor", path), finishers, path)
    for token in content["added_tokens"]:
        refuse_others(token, ADDED_TOKEN, path)
    specials = {str(token["content"]): token["id"] for token in content["added_tokens"]}
    merges = section(model, "merges", path, list)
    return Tokenizer.from_vocabulary(
        section(model, "vocab", path) | specials,
        [merge.split(" ") if isinstance(merge, str) else merge for merge in merges],  # type: ignore[misc]
        split=split,
        special_tokens=specials,
    )


def read_chat_template(folder: Path) -> str | None:
    if (folder / TEMPLATE).is_file():
        return read_text(folder / TEMPLATE)
    template = read_optional(folder / TOKENIZER_CONFIG).get("chat_template")
    if isinstance(template, list):  # several, by name
        named = (each for each in template if isinstance(each, dict))
        template = next((t.get("template") for t in named if t.get("name") == "default"), None)
    return template if isinstance(template, str) else None


def splitter_for(split: str, add_prefix_space: bool = False) -> Json:
    """The step of tokenizer.json that makes one of our splits."""
    level = {"type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": True}
    if split != "qwen2":
        return level | {"use_regex": split == "gpt2"}
    words = {"type": "Split", "pattern": {"Regex": QWEN_WORDS}, "behavior": "Isolated"}
    steps = [words | {"invert": False}, level | {"use_regex": False}]
    return {"type": "Sequence", "pretokenizers": steps}


def byte_level_bpe(
    vocab: Json, merges: list[tuple[str, str]], split: str, add_prefix_space: bool = False
) -> Json:
    return {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": None,
        "pre_tokenizer": splitter_for(split, add_prefix_space),
        "post_processor": None,
        "decoder": splitter_for("none" if split == "none" else "gpt2"),
        # As pairs, because `tokenizers` skips a merge in one string if it starts with "#version".
        "model": first_of(BPE) | {"vocab": vocab, "merges": merges},
    }
