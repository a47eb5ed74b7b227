"""Turn SentencePiece's tokenizer.model into the tokenizer.json that gives the same ids."""

import base64
from pathlib import Path
from typing import Any

from mlxgpt.convert.hf_json import LIMIT, REMEDY, refuse_others
from mlxgpt.errors import MlxgptError
from mlxgpt.extras import needing
from mlxgpt.records import Json
from mlxgpt.tokens.foreign import added_token

SPACE = "▁"


def read_sentencepiece(path: Path) -> tuple[Json, dict[str, str]]:
    """The definition, and the tokens that have roles."""
    what = "A tokenizer that comes only as SentencePiece's file"
    model = needing("sentencepiece.sentencepiece_model_pb2", "sentencepiece", what).ModelProto()
    try:
        with path.open("rb") as file:
            model.ParseFromString(file.read(LIMIT))
    except needing("google.protobuf.message", "sentencepiece", what).DecodeError as error:
        raise MlxgptError(f"{path} is damaged. {REMEDY}") from error
    training, names = model.trainer_spec, [piece.piece for piece in model.pieces]
    kind = training.ModelType.Name(training.model_type)
    settings = {
        "model_type": kind,
        "treat_whitespace_as_suffix": training.treat_whitespace_as_suffix,
    }
    accepted = {"model_type": ("UNIGRAM", "BPE"), "treat_whitespace_as_suffix": (False,)}
    refuse_others(settings, accepted, path)
    if not 0 <= training.unk_id < len(names):
        raise MlxgptError(f"{path} is damaged. {REMEDY}")

    added = [
        added_token(id, piece.piece) | {"special": piece.type != piece.USER_DEFINED}
        for id, piece in enumerate(model.pieces)
        if piece.type in (piece.UNKNOWN, piece.CONTROL, piece.USER_DEFINED)
    ]
    ids = {role: getattr(training, f"{role}_id") for role in ("bos", "eos", "pad", "unk")}
    roles = {f"{role}_token": names[id] for role, id in ids.items() if 0 <= id < len(names)}
    pieces = unigram(model) if kind == "UNIGRAM" else bpe(model)
    spaces = {"type": "Replace", "pattern": {"String": SPACE}, "content": " "}
    decoders: list[Json] = [spaces, {"type": "ByteFallback"}, {"type": "Fuse"}]
    if model.normalizer_spec.add_dummy_prefix:
        decoders.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    return {
        "version": "1.0",
        "added_tokens": added,
        **text_steps(model.normalizer_spec, splits=not all(token["special"] for token in added)),
        "post_processor": None,
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": pieces | {"byte_fallback": training.byte_fallback},
    }, roles


def text_steps(spec: Any, splits: bool) -> Json:
    """With `splits`, added tokens cut a text into parts, and only the first may gain a space."""
    steps: list[Json] = []
    if spec.precompiled_charsmap:
        table = base64.b64encode(spec.precompiled_charsmap).decode()
        steps.append({"type": "Precompiled", "precompiled_charsmap": table})
    if spec.remove_extra_whitespaces:
        pattern = " +(?= )" if splits else r"\A +| +\z| +(?= )"
        steps.append({"type": "Replace", "pattern": {"Regex": pattern}, "content": ""})
    first = {"type": "Metaspace", "replacement": SPACE, "prepend_scheme": "first", "split": False}
    if spec.add_dummy_prefix and not splits:
        steps.append({"type": "Prepend", "prepend": SPACE})
    steps.append({"type": "Replace", "pattern": {"String": " "}, "content": SPACE})
    return {
        "normalizer": {"type": "Sequence", "normalizers": steps},
        "pre_tokenizer": first if spec.add_dummy_prefix and splits else None,
    }


def unigram(model: Any) -> Json:
    vocab = [[piece.piece, piece.score] for piece in model.pieces]
    return {"type": "Unigram", "unk_id": model.trainer_spec.unk_id, "vocab": vocab}


def bpe(model: Any) -> Json:
    """SentencePiece merges any two pieces that make a third, by the score of that third."""
    vocab = {piece.piece: id for id, piece in enumerate(model.pieces)}
    normal = [piece for piece in model.pieces if piece.type == piece.NORMAL]
    merges = [
        [name[:cut], name[cut:]]
        for name in (piece.piece for piece in sorted(normal, key=lambda piece: -piece.score))
        for cut in range(1, len(name))
        if name[:cut] in vocab and name[cut:] in vocab
    ]
    unknown = model.pieces[model.trainer_spec.unk_id].piece
    return {"type": "BPE", "vocab": vocab, "merges": merges, "unk_token": unknown, "fuse_unk": True}
