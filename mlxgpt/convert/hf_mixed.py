"""What config.json says of layers that differ, for Gemma 3, LFM2, Qwen3.5 and SmolLM3.

Each reader takes that out of the settings, and leaves the rest in the terms of a Llama's.
"""

from collections.abc import Callable
from pathlib import Path

from mlxgpt.config import ModelConfig
from mlxgpt.convert.hf_json import REMEDY, refuse_others, section
from mlxgpt.errors import MlxgptError
from mlxgpt.families import ROTARY_BASE
from mlxgpt.mixing import MIXER_KINDS, Mixing, period_of, repeating
from mlxgpt.records import Json, from_json

# Models that hold a text model beside a vision tower, and the type of that text model.
WRAPPERS = {"gemma3": "gemma3_text", "qwen3_5": "qwen3_5_text", "lfm2_vl": "lfm2"}
LAYER_TYPES = {
    "attention": "full_attention",
    "window": "sliding_attention",
    "convolution": "conv",
    "delta": "linear_attention",
}
DELTA_SIZES = {
    "kernel": ("linear_conv_kernel_dim", 4),
    "key_heads": ("linear_num_key_heads", 16),
    "value_heads": ("linear_num_value_heads", 32),
    "key_dim": ("linear_key_head_dim", 128),
    "value_dim": ("linear_value_head_dim", 128),
}
# The larger models leave out every setting that has transformers' default.
GEMMA_DEFAULTS = {
    "vocab_size": 262_208,
    "num_attention_heads": 8,
    "head_dim": 256,
    "query_pre_attn_scalar": 256,
    "max_position_embeddings": 131_072,
    "sliding_window": 4096,
}
MOST_LAYERS = 1000


def text_settings(settings: Json, path: Path) -> Json:
    """Those of the text model, where a checkpoint has a vision tower too."""
    if (kind := WRAPPERS.get(str(settings.get("model_type")))) is None:
        return settings
    text: Json = section(settings, "text_config", path)
    stated = {name: value for name, value in text.items() if value is not None}
    if str(settings.get("architectures")).endswith("ForConditionalGeneration']"):
        settings = settings | {"architectures": None}
    return (
        text
        | settings
        | stated
        | {"model_type": kind, "architectures": settings.get("architectures")}
    )


def read_mixing(family: str, settings: Json, path: Path) -> tuple[Mixing | None, Json]:
    if family not in READERS:
        return None, settings
    try:
        layers = min(from_json(int, settings.get("num_hidden_layers")), MOST_LAYERS + 1)
        mixing, rest = READERS[family](settings, layers, path)
        return from_json(Mixing, mixing), rest
    except (TypeError, ValueError, ArithmeticError):
        raise MlxgptError(f"{path} has a damaged entry about its layers. {REMEDY}") from None


def kinds_in(family: str, settings: Json, usual: tuple[str, ...], path: Path) -> tuple[str, ...]:
    ours = {LAYER_TYPES[kind]: kind for kind in MIXER_KINDS[family]}
    for name in (types := section(settings, "layer_types", path, list)):
        refuse_others({"layer_types": name}, {"layer_types": tuple(ours)}, path)
    return tuple(ours[name] for name in types) or usual


def read_gemma3(settings: Json, layers: int, path: Path) -> tuple[Json, Json]:
    settings = GEMMA_DEFAULTS | settings
    refuse_others(settings, {"query_pre_attn_scalar": (settings["head_dim"],)}, path)
    ropes = section(settings, "rope_parameters", path)
    full = section(ropes, "full_attention", path) | section(settings, "rope_scaling", path)
    local = section(ropes, "sliding_attention", path)
    for rope, kinds in ((full, ("default", "linear")), (local, ("default",))):
        rope["rope_type"] = rope.get("rope_type", rope.get("type", "default"))
        refuse_others(rope, {"rope_type": kinds, "partial_rotary_factor": (1, None)}, path)
    usual = repeating("gemma3", settings.get("sliding_window_pattern", 6), layers)
    mixing = {
        "kinds": kinds_in("gemma3", settings, usual, path),
        "window": settings["sliding_window"],
        "window_rope_base": local.get("rope_theta", settings.get("rope_local_base_freq", 1e4)),
        "rope_factor": full.get("factor") if full["rope_type"] == "linear" else 1,
    }
    base = full.get("rope_theta", settings.get("rope_theta", 1e6))
    plain = {"rope_theta": base, "rope_parameters": None, "rope_scaling": None, "layer_types": None}
    return mixing, settings | plain


def read_lfm2(settings: Json, layers: int, path: Path) -> tuple[Json, Json]:
    attending = settings.get("full_attn_idxs")
    usual = tuple(MIXER_KINDS["lfm2"][attending is None or n in attending] for n in range(layers))
    width = from_json(int, settings.get("block_ff_dim", settings.get("intermediate_size")))
    if settings.get("block_auto_adjust_ff_dim", True):
        width, step = int(2 * width / 3), from_json(int, settings.get("block_multiple_of", 256))
        if multiplier := from_json(float | None, settings.get("block_ffn_dim_multiplier", 1)):
            width = step * -(-int(multiplier * width) // step)
    mixing = {"kinds": kinds_in("lfm2", settings, usual, path)}
    tied = settings.get("tie_embedding", settings.get("tie_word_embeddings", True))
    plain = {"intermediate_size": width, "tie_word_embeddings": tied, "layer_types": None}
    return mixing | {"kernel": settings.get("conv_L_cache", 3)}, {
        "rope_theta": 1e6
    } | settings | plain


def read_qwen3_5(settings: Json, layers: int, path: Path) -> tuple[Json, Json]:
    """Its rotations have sections for an image's rows and columns, which for text are all one."""
    rope = section(settings, "rope_scaling", path) or section(settings, "rope_parameters", path)
    share = rope.get("partial_rotary_factor", settings.get("partial_rotary_factor", 0.25))
    width = from_json(int, settings.get("head_dim", 256))
    if not 0 < (rotated := int(width * from_json(float, share))) < width:
        refuse_others({"partial_rotary_factor": share}, {"partial_rotary_factor": (0.25,)}, path)
    usual = repeating("qwen3_5", settings.get("full_attention_interval", 4), layers)
    mixing: Json = {ours: settings.get(*theirs) for ours, theirs in DELTA_SIZES.items()}
    mixing |= {"kinds": kinds_in("qwen3_5", settings, usual, path), "rotary_dim": rotated}
    whole = {"partial_rotary_factor": None}
    plain = {"rope_parameters": rope | whole, "rope_scaling": None, "layer_types": None}
    return mixing, settings | whole | plain


def read_smollm3(settings: Json, layers: int, path: Path) -> tuple[Json, Json]:
    # Despite its name, the list has a 1 for each layer that does rotate.
    rotates = section(settings, "no_rope_layers", path, list)
    kinds = tuple("attention" if flag else "no_positions" for flag in rotates)
    usual = repeating("smollm3", settings.get("no_rope_layer_interval", 4), layers)
    return {"kinds": kinds or usual}, {"rope_theta": 2e6} | settings


READERS: dict[str, Callable[[Json, int, Path], tuple[Json, Json]]] = {
    "gemma3": read_gemma3,
    "lfm2": read_lfm2,
    "qwen3_5": read_qwen3_5,
    "smollm3": read_smollm3,
}


def with_mixing(config: ModelConfig, settings: Json) -> Json:
    """An export's settings, with its layers as both transformers and mlx-lm read them."""
    if not (sizes := config.mixing):
        return settings
    settings, period = {"pad_token_id": None} | settings, period_of(config.family, sizes.kinds)
    if config.family == "smollm3":
        return settings | {"no_rope_layers": [int(kind == "attention") for kind in sizes.kinds]}
    settings["layer_types"] = [LAYER_TYPES[kind] for kind in sizes.kinds]
    if config.family == "gemma3":
        return settings | gemma3_settings(config) | {"sliding_window_pattern": period or 6}
    if config.family == "lfm2":
        return settings | {
            "conv_L_cache": sizes.kernel,
            "block_dim": config.width,
            "block_auto_adjust_ff_dim": False,
            "block_ffn_dim_multiplier": 1.0,
            "block_multiple_of": 256,
        }
    settings |= {theirs: getattr(sizes, ours) for ours, (theirs, _) in DELTA_SIZES.items()}
    settings["rope_parameters"]["partial_rotary_factor"] = sizes.rotary_dim / config.head_width
    settings["full_attention_interval"] = period or 4
    if config.classes:
        return settings
    # mlx-lm knows only the type of the model with a vision tower. transformers takes its text part.
    outer = ("architectures", "mlxgpt", "tie_word_embeddings")
    text = {name: value for name, value in settings.items() if name not in outer[:2]}
    return {
        "model_type": "qwen3_5",
        **{name: settings[name] for name in outer},
        "text_config": text,
    }


def gemma3_settings(config: ModelConfig) -> Json:
    sizes = config.mixed
    scaling = {"rope_type": "linear", "factor": sizes.rope_factor} if sizes.rope_factor != 1 else {}
    full = {"rope_type": "default", "rope_theta": config.rope_base or ROTARY_BASE} | scaling
    local = {"rope_type": "default", "rope_theta": sizes.window_rope_base}
    return {
        "sliding_window": sizes.window,
        "query_pre_attn_scalar": config.head_width,
        "rope_local_base_freq": sizes.window_rope_base,
        "rope_scaling": scaling or None,
        "rope_parameters": {"full_attention": full, "sliding_attention": local},
    }
