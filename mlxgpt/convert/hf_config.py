"""config.json: which class of transformers computes each family, and with what settings."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlxgpt.config import NORM_EPSILON, ROTARY_BASE, ModelConfig, ModelDetails
from mlxgpt.convert.hf_json import (
    REMEDY,
    Accepted,
    brief,
    first_of,
    read_json,
    refuse_others,
    section,
)
from mlxgpt.errors import MlxgptError
from mlxgpt.records import from_json, to_json

CONFIG = "config.json"
OURS = "mlxgpt"  # the entry for what only we need; transformers carries it along unread
FORMAT = 1


@dataclass(frozen=True)
class Architecture:
    model_type: str
    classes: tuple[str, str]  # with the language-model head, and without
    sizes: dict[str, str]  # their name for each of ours
    fixed: Accepted


GPT_SIZES = {"context": "n_positions", "width": "n_embd", "layers": "n_layer", "heads": "n_head"}
GPT1 = Architecture(
    "openai-gpt",
    ("OpenAIGPTLMHeadModel", "OpenAIGPTModel"),
    GPT_SIZES,
    {"afn": ("gelu",), "layer_norm_epsilon": (NORM_EPSILON["layer"],)},
)
GPT2 = Architecture(
    "gpt2",
    ("GPT2LMHeadModel", "GPT2Model"),
    GPT_SIZES | {"mlp_width": "n_inner"},
    {
        "activation_function": ("gelu_new", "gelu_pytorch_tanh", "gelu_fast"),  # one function
        "layer_norm_epsilon": (NORM_EPSILON["layer"],),
        "scale_attn_weights": (True,),
        "scale_attn_by_inverse_layer_idx": (False,),
        "add_cross_attention": (False,),
    },
)
QWEN3 = Architecture(
    "qwen3",
    ("Qwen3ForCausalLM", "Qwen3Model"),
    {
        "context": "max_position_embeddings",
        "width": "hidden_size",
        "layers": "num_hidden_layers",
        "heads": "num_attention_heads",
        "mlp_width": "intermediate_size",
    },
    {
        "hidden_act": ("silu",),
        "rms_norm_eps": (NORM_EPSILON["rms"],),
        "attention_bias": (False,),
        "use_sliding_window": (False,),
        # Older versions of mlx-lm and transformers read only the first; newer ones save the second.
        "rope_theta": (ROTARY_BASE,),
        "rope_parameters": ({"rope_type": "default", "rope_theta": ROTARY_BASE}, None),
        "rope_scaling": (None,),
    },
)
ARCHITECTURES = {"gpt2": GPT2, "gpt1": GPT1, "modern": QWEN3, "mini": GPT2}

# Settings that change any architecture, and that exports leave out.
UNUSED: Accepted = {
    "auto_map": (None,),  # custom code
    "quantization": (None,),
    "quantization_config": (None,),
    "pruned_heads": ({}, None),
    "is_causal": (True,),
    "partial_rotary_factor": (1,),
}


def required_settings(config: ModelConfig) -> Accepted:
    architecture = ARCHITECTURES[config.family]
    settings = {
        "architectures": (*([name] for name in architecture.classes), None),
        # Always written: without it, transformers and mlx-lm assume opposite things.
        "tie_word_embeddings": (config.parts.tied_head,),
        **architecture.fixed,
    }
    if architecture is QWEN3:
        settings |= {"num_key_value_heads": (config.heads, None), "head_dim": (config.head_width,)}
    return settings


def accepted_settings(config: ModelConfig) -> Accepted:
    # transformers lets Qwen3's names for the sizes overrule GPT's own.
    aliases = {QWEN3.sizes[size]: (getattr(config, size),) for size in GPT_SIZES}
    layers = {"layer_types": (None, ["full_attention"] * config.layers)}
    return {**required_settings(config), **UNUSED, **aliases, **layers}


def settings_for(config: ModelConfig, details: ModelDetails, end: int | None) -> dict[str, Any]:
    """The contents of config.json. `end` is the id that ends a text."""
    architecture = ARCHITECTURES[config.family]
    if architecture is GPT1 and config.mlp_width != 4 * config.width:
        raise MlxgptError(
            f"transformers' GPT-1 has an MLP of 4 times the width, {4 * config.width:,}, and this "
            f"model's is {config.mlp_width:,}. Train with --preset gpt1 or --preset gpt2."
        )
    return {
        "model_type": architecture.model_type,
        **first_of(required_settings(config)),
        **{theirs: getattr(config, ours) for ours, theirs in architecture.sizes.items()},
        **({"n_ctx": config.context} if architecture is GPT2 else {}),  # mlx-lm insists on it
        "vocab_size": config.vocab_size,
        "bos_token_id": details.start,
        "eos_token_id": end,
        OURS: {
            "format": FORMAT,
            "family": config.family,
            "classes": config.classes,
            "details": to_json(details),
        },
    }


def read_config(folder: Path) -> ModelConfig:
    """The family and sizes. Anything that would compute something else is refused."""
    path = folder / CONFIG
    settings = read_json(path)
    ours, kind = our_entry(settings, path), settings.get("model_type")
    families = [name for name, other in ARCHITECTURES.items() if other.model_type == kind]
    if not families:
        raise MlxgptError(
            f"{path} has model_type {brief(kind)}, which mlxgpt does not implement. It opens "
            "GPT-2 models, such as openai-community/gpt2, and what `mlxgpt export` wrote."
        )
    family = ours["family"] if ours.get("family") in families else families[0]
    architecture = ARCHITECTURES[family]
    names = {"vocab_size": "vocab_size", **architecture.sizes}
    sizes: dict[str, Any] = {name: settings.get(theirs) for name, theirs in names.items()}
    if architecture is not QWEN3 and sizes.get("mlp_width") is None:
        sizes["mlp_width"] = 4 * sizes["width"] if type(sizes["width"]) is int else 0
    if faulty := [names[name] for name, size in sizes.items() if type(size) is not int]:
        raise MlxgptError(f"{path} needs a whole number for {', '.join(faulty)}.")
    try:
        config = ModelConfig(family, classes=ours.get("classes", 0), **sizes)
    except MlxgptError as error:
        raise MlxgptError(f"{path} describes no possible model: {error}") from error
    # What transformers takes these to be when they are left out.
    tied = architecture is not QWEN3
    assumed = {"tie_word_embeddings": tied, "head_dim": 128, "num_key_value_heads": 32}
    refuse_others(assumed | settings, accepted_settings(config), path)
    return config


def read_details(folder: Path, config: ModelConfig) -> ModelDetails:
    """How to use the model: what its export recorded, or else the id that starts a text."""
    path = folder / CONFIG
    settings = read_json(path)
    start = settings.get("bos_token_id")
    stated = {"start": start} if type(start) is int and 0 <= start < config.vocab_size else {}
    stated |= section(our_entry(settings, path), "details", path)
    try:
        details: ModelDetails = from_json(ModelDetails, stated)
        if misfits := details.misfits(config):
            raise TypeError(misfits[0])
    except TypeError as error:
        raise MlxgptError(f"{path} has a damaged entry, {OURS}.details.{error}. {REMEDY}") from None
    return details


def our_entry(settings: dict[str, Any], path: Path) -> dict[str, Any]:
    ours: dict[str, Any] = section(settings, OURS, path)
    if type(stated := ours.get("format", FORMAT)) is not int:
        raise MlxgptError(f"{path} has a damaged entry, {OURS}.format. {REMEDY}")
    if stated > FORMAT:
        raise MlxgptError(f"{path} was written by a newer mlxgpt. Upgrade mlxgpt to open it.")
    return ours
