"""A Hugging Face folder's safetensors files, in and out."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import mlx.core as mx

from mlxgpt.config import ModelConfig
from mlxgpt.convert.hf_config import CONFIG
from mlxgpt.convert.hf_json import REMEDY, read_json, section
from mlxgpt.convert.hf_quantization import Quantization, layer_of, made_alike
from mlxgpt.convert.layouts import HF_LAYOUTS, NOT_TEXT, stand_ins, text_name
from mlxgpt.errors import MlxgptError
from mlxgpt.model.base import Arrays
from mlxgpt.model.build import new_model, weights_of
from mlxgpt.model.quantized import PACKED

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
HEAD, SCORE = "lm_head.weight", "score.weight"  # The second is a label head.
LABEL_HEAD = "label_head.safetensors"  # where older exports have that instead, with its bias
# Older files store the causal mask and the rotary frequencies as if they were weights.
NOT_A_WEIGHT = re.compile(r"h\.\d+\.attn\.(masked_)?bias|.*\.rotary_emb\.inv_freq")


def weight_files(folder: Path) -> list[Path]:
    """The one file, or the shards that the index lists. They may not all exist."""
    index = folder / INDEX
    if (folder / WEIGHTS).is_file() or not index.is_file():
        return [folder / WEIGHTS]
    shards = section(read_json(index), "weight_map", index).values()
    return sorted({folder / Path(str(shard)).name for shard in shards})


def read_weights(folder: Path, config: ModelConfig) -> Arrays:
    """The weights by our names. One that is missing, left over or of another shape is refused."""
    layout, neutral = HF_LAYOUTS[config.family], stand_ins(config)
    stored = {
        text_name(name): array
        for path in weight_files(folder)
        for name, array in read_arrays(path).items()
        if not NOT_TEXT.match(text_name(name)) and not NOT_A_WEIGHT.fullmatch(text_name(name))
    }
    if any(name.startswith("model.") for name in stored):
        layout = layout.for_mlx()
    if turned := turned_back(stored):
        stored, layout = stored | turned, replace(layout, gains_less_one=False)
    for kind in PACKED if config.parts.tied_head else ():  # It may be under either name, or both.
        if (head := stored.pop(f"lm_head.{kind}", None)) is None:
            continue
        if not mx.array_equal(head, stored.setdefault(layout.names(f"tokens.{kind}")[0], head)):
            raise MlxgptError(
                f"In {folder}, {HEAD} differs from the token embedding, though config.json ties "
                "them. If it is a head of its own, set tie_word_embeddings to false."
            )
    wanted, label_head = without_label_head(weights_of(new_model(config)) | neutral)
    score = stored.pop(SCORE, None) if label_head else None
    shapes = layout.theirs(wanted, config)
    if config.bits:
        quantization = Quantization(read_json(folder / CONFIG), folder / CONFIG)
        shapes |= packed_like(shapes, stored, quantization)
    require_alike(stored, shapes, folder)
    weights: Arrays = {}
    for name in wanted:
        layers, kinds = list(map(layer_of, layout.names(name))), [name]
        if name.endswith(".weight") and any(f"{layer}.scales" in stored for layer in layers):
            stored |= made_alike(stored, layers, quantization)
            kinds = [f"{layer_of(name)}.{kind}" for kind in PACKED]
        weights |= {kind: layout.ours(kind, stored) for kind in kinds}
    for name, array in neutral.items():
        if not mx.array_equal(weights.pop(name), array):
            raise MlxgptError(
                f"{folder} was exported from the mini family, which has no place for "
                f"{layout.names(name)[0]}, and that weight has been trained since. "
                "Run this model in transformers."
            )
    if label_head:
        if score is None:
            stored = read_arrays(folder / LABEL_HEAD)
        else:
            stored = {"weight": score, "bias": mx.zeros(config.classes)}
        require_alike(stored, label_head, folder)
        weights |= {f"label_head.{name}": array for name, array in stored.items()}
    return weights


def packed_like(wanted: Arrays, stored: Arrays, quantization: Quantization) -> Arrays:
    """Arrays of the right shapes, for those matrices that the files hold quantised."""
    packed: Arrays = {}
    for name, matrix in wanted.items():
        size, bits = quantization.of(layer := layer_of(name))
        if matrix.ndim == 2 and matrix.shape[1] % size == 0 and f"{layer}.scales" in stored:
            names = (f"{layer}.{kind}" for kind in PACKED)
            packed |= zip(names, mx.quantize(matrix, size, bits), strict=True)
    return packed


def turned_back(stored: Arrays) -> Arrays:
    """The convolutions that mlx-lm turned to (channels, K, 1). It then adds 1 to the gains."""
    return {n: a.swapaxes(1, 2) for n, a in stored.items() if a.ndim == 3 and a.shape[2] == 1}


def write_weights(folder: Path, config: ModelConfig, weights: Arrays, dtype: mx.Dtype) -> None:
    layout, packed = HF_LAYOUTS[config.family], "tokens.scales" in weights
    body, label_head = without_label_head(weights | stand_ins(config))
    turns = packed and any(array.ndim == 3 for array in body.values())  # as mlx-lm does
    layout = replace(layout, gains_less_one=False) if turns else layout
    body = (layout.for_mlx() if packed else layout).theirs(body, config)
    body |= {name: a.swapaxes(1, 2) for name, a in body.items() if turns and a.ndim == 3}
    if label_head:
        body[SCORE] = label_head["weight"]
    for name, array in body.items():
        is_kept = array.dtype == mx.uint32 or name.endswith("A_log")
        body[name] = array if is_kept else array.astype(dtype)
        mx.eval(body[name])  # One by one, so that no wider copy of them all is held.
    save_arrays(folder / WEIGHTS, body, "mlx" if packed else "pt")


def save_arrays(path: Path, arrays: Arrays, format: str = "pt") -> None:
    with path.open("wb") as file:  # Given a path, MLX hides why a write failed.
        mx.save_safetensors(file, arrays, {"format": format})


def without_label_head(weights: Arrays) -> tuple[Arrays, Arrays]:
    """The language model's weights, and the label head's "weight" and "bias" if there is one."""
    body = dict(weights)
    names = [name for name in weights if name.startswith("label_head.")]
    return body, {name.removeprefix("label_head."): body.pop(name) for name in names}


def read_arrays(path: Path) -> Arrays:
    if not path.is_file():
        raise MlxgptError(
            f"{path} is missing. mlxgpt reads weights from safetensors only, because a pickle "
            "such as pytorch_model.bin can run code. transformers' save_pretrained converts one."
            if path.name == WEIGHTS
            else f"{path} is missing. {REMEDY}"
        )
    try:
        arrays: Arrays = mx.load(str(path), format="safetensors")  # type: ignore[assignment]
    except (RuntimeError, ValueError) as error:
        raise MlxgptError(f"{path} is damaged or incomplete. {REMEDY}") from error
    return arrays


def require_alike(stored: Arrays, wanted: Arrays, source: Path) -> None:
    if extra := stored.keys() - wanted.keys():
        raise MlxgptError(
            f"{source} has weights that mlxgpt has no place for: {some(extra)}. "
            "Run this model in transformers."
        )
    if missing := wanted.keys() - stored.keys():
        raise MlxgptError(f"{source} lacks the weights {some(missing)}. {REMEDY}")
    for name, array in stored.items():
        if array.shape != wanted[name].shape:
            raise MlxgptError(
                f"In {source}, {name} has the shape {array.shape}, but config.json calls for "
                f"{wanted[name].shape}. {REMEDY}"
            )
        packed = wanted[name].dtype == mx.uint32
        if not (array.dtype == mx.uint32 if packed else mx.issubdtype(array.dtype, mx.floating)):
            raise MlxgptError(
                f"In {source}, {name} is not quantised as config.json says. "
                "Use the model's float weights, or mlx-lm's conversion of them."
            )


def some(names: Collection[str]) -> str:
    more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    return ", ".join(sorted(names)[:3]) + more
