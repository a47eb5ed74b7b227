"""config.json, in and out. A setting that would compute something else is refused by name."""

from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from mlxgpt.config import ModelConfig, RopeScaling
from mlxgpt.convert.hf_architectures import ARCHITECTURES, GPT1, GPT2, LLAMA_SIZES, UNUSED
from mlxgpt.convert.hf_json import (
    REMEDY,
    Accepted,
    brief,
    first_of,
    read_json,
    read_optional,
    refuse_others,
    section,
)
from mlxgpt.convert.hf_mixed import read_mixing, text_settings, with_mixing
from mlxgpt.convert.hf_quantization import Quantization
from mlxgpt.convert.hf_tokenizer import OURS, read_chat_template
from mlxgpt.details import ModelDetails, is_sampling
from mlxgpt.errors import MlxgptError
from mlxgpt.families import FAMILIES, NORM_EPSILON, ROTARY_BASE
from mlxgpt.records import Json, field_types, from_json, to_json
from tokenizer import Tokenizer

CONFIG, GENERATION_CONFIG = "config.json", "generation_config.json"
FORMAT = 1
BOOLEANS = ("tied_head", "attention_bias", "mlp_bias")


def option_values(config: ModelConfig) -> Json:
    """Each setting that a family leaves open, as this model has it."""
    parts = config.parts
    return {
        "norm_epsilon": config.epsilon,
        "kv_heads": config.kv_heads or config.heads,
        "head_dim": config.head_width,
        **{name: getattr(parts, name) for name in BOOLEANS},
    }


def required_settings(config: ModelConfig) -> Accepted:
    architecture = ARCHITECTURES[config.family]
    names = [architecture.classifier] if config.classes else []
    classes = (*([name] for name in [*names, *architecture.classes]), None)
    return {"architectures": classes, **architecture.fixed}


def accepted_settings(config: ModelConfig) -> Accepted:
    # transformers lets Llama's names for the sizes overrule GPT's own.
    aliases = {LLAMA_SIZES[size]: (getattr(config, size),) for size in GPT1.sizes}
    layers = {"layer_types": (None, ["full_attention"] * config.layers)}
    return {**required_settings(config), **UNUSED, **aliases, **layers}


def settings_for(config: ModelConfig, details: ModelDetails, end_of_text: int | None) -> Json:
    """The contents of config.json."""
    architecture, values = ARCHITECTURES[config.family], option_values(config)
    if architecture is GPT1 and config.mlp_width != 4 * config.width:
        raise MlxgptError(
            f"transformers' GPT-1 has an MLP of 4 times the width, {4 * config.width:,}, and this "
            f"model's is {config.mlp_width:,}. Train with --preset gpt1 or --preset gpt2."
        )
    require_expressible(config)
    settings = {
        "model_type": architecture.model_type,
        **first_of(required_settings(config)),
        **{theirs: getattr(config, ours) for ours, theirs in architecture.sizes.items()},
        **{theirs: values[ours] for ours, (theirs, _) in architecture.options.items()},
        **(rotary_settings(config) if config.parts.positions == "rotary" else {}),
        **({"n_ctx": config.context} if architecture is GPT2 else {}),  # mlx-lm insists on it
        "vocab_size": config.vocab_size,
        **token_settings(details, end_of_text),
        **(label_settings(details.labels, end_of_text) if details.labels else {}),
        OURS: {
            "format": FORMAT,
            "family": config.family,
            "classes": config.classes,
            "details": to_json(replace(details, chat_template=None, stop=None, sampling=None)),
        },
    }
    return with_mixing(config, settings)


def token_settings(details: ModelDetails, end_of_text: int | None) -> Json:
    stops = details.stops(end_of_text)
    return {
        "bos_token_id": details.start,
        "eos_token_id": stops if len(stops) > 1 else next(iter(stops), None),
    }


def label_settings(labels: tuple[str, ...], padding: int | None) -> Json:
    return {
        "id2label": dict(enumerate(labels)),
        "label2id": {label: id for id, label in enumerate(labels)},
        "pad_token_id": padding,
    }


def require_expressible(config: ModelConfig) -> None:
    if config.parts.positions != "rotary" and config.kv_heads not in (None, config.heads):
        raise MlxgptError(
            "Other programs' GPT-2 has no grouped-query attention. "
            "Train with --preset modern, or without --kv-heads."
        )


def rotary_settings(config: ModelConfig) -> Json:
    """Older versions of mlx-lm and transformers read the first two, and newer ones the third."""
    base, scaling = config.rope_base or ROTARY_BASE, config.rope_scaling
    kind = {"rope_type": "llama3", **asdict(scaling)} if scaling else {"rope_type": "default"}
    return {
        "rope_theta": base,
        "rope_scaling": kind if scaling else None,
        "rope_parameters": kind | {"rope_theta": base},
    }


def read_config(folder: Path) -> ModelConfig:
    path = folder / CONFIG
    settings = text_settings(read_json(path), path)
    ours, kind = our_entry(settings, path), settings.get("model_type")
    families = [name for name, other in ARCHITECTURES.items() if other.model_type == kind]
    if not families:
        raise MlxgptError(
            f"{path} has model_type {brief(kind)}, which mlxgpt does not implement. It opens "
            "Gemma 3, GPT-2, LFM2, Llama, Qwen2, Qwen3, Qwen3.5 and SmolLM3 models, such as "
            "HuggingFaceTB/SmolLM2-135M."
        )
    family = ours["family"] if ours.get("family") in families else families[0]
    architecture, rotary = ARCHITECTURES[family], FAMILIES[family].positions == "rotary"
    mixing, settings = read_mixing(family, settings, path)
    names = {"vocab_size": "vocab_size", **architecture.sizes}
    sizes: Json = {name: settings.get(theirs) for name, theirs in names.items()}
    if not rotary and sizes.get("mlp_width") is None:
        sizes["mlp_width"] = 4 * sizes["width"] if type(sizes["width"]) is int else 0
    if faulty := [names[name] for name, size in sizes.items() if type(size) is not int]:
        raise MlxgptError(f"{path} needs a whole number for {', '.join(faulty)}.")
    quantization, rope = Quantization(settings, path), read_rotary(settings, path) if rotary else {}
    try:
        options: Json = read_options(settings, family, sizes) | rope | {"mixing": mixing}
        config = ModelConfig(family, classes=ours.get("classes", 0), **sizes, **options)
    except TypeError as error:
        raise MlxgptError(f"{path} has a damaged entry, {error}. {REMEDY}") from None
    except MlxgptError as error:
        raise MlxgptError(f"{path} describes no possible model: {error}") from error
    refuse_others(settings, accepted_settings(config), path)
    return quantization.applied_to(config)


def read_options(settings: Json, family: str, sizes: Json) -> Json:
    """Those that differ from the family's usual ones."""
    usual = asdict(FAMILIES[family]) | {
        "norm_epsilon": NORM_EPSILON[FAMILIES[family].norm],
        "kv_heads": sizes["heads"],
        "head_dim": sizes["width"] / (sizes["heads"] or 1),
    }
    options = {}
    for ours, (theirs, assumed) in ARCHITECTURES[family].options.items():
        value = from_json(field_types(ModelConfig)[ours], settings.get(theirs, assumed), theirs)
        if ours in BOOLEANS and value not in (True, False, None):
            raise TypeError(theirs)
        options[ours] = None if value == usual[ours] else value
    return options


def read_rotary(settings: Json, path: Path) -> Json:
    """As in transformers, `rope_scaling` overrules `rope_parameters`, and both `rope_theta`."""
    name = "rope_scaling" if settings.get("rope_scaling") else "rope_parameters"
    rope = section(settings, name, path)
    kind = rope.get("rope_type", rope.get("type", "default"))
    accepted = {"rope_type": ("default", "llama3"), "partial_rotary_factor": (1, None)}
    refuse_others(rope | {"rope_type": kind}, accepted, path, f"{name}.")
    with suppress(TypeError, MlxgptError):
        base = from_json(float, rope.get("rope_theta", settings.get("rope_theta", ROTARY_BASE)))
        scaling = from_json(RopeScaling, rope) if kind == "llama3" else None
        return {"rope_base": None if base == ROTARY_BASE else float(base), "rope_scaling": scaling}
    raise MlxgptError(f"{path} has a damaged entry, rope_theta or {name}. {REMEDY}")


def read_details(folder: Path, config: ModelConfig, tokenizer: Tokenizer) -> ModelDetails:
    """How to use the model: what its export recorded, and how a text starts and ends."""
    path = folder / CONFIG
    outer = read_json(path)
    settings = text_settings(outer, path)

    def ids_in(entry: object) -> list[int]:
        """A small model often keeps GPT-2's default, an id that it can never write."""
        listed = entry if isinstance(entry, list) else [entry]
        return [id for id in listed if type(id) is int and 0 <= id < tokenizer.vocab_size]

    generation = read_optional(folder / GENERATION_CONFIG)
    ends = (file.get("eos_token_id") for file in (outer, settings, generation))
    stops = {id for entry in ends for id in ids_in(entry)} - {tokenizer.end_of_text}
    stated = {"start": next(iter(ids_in(settings.get("bos_token_id"))), None)}
    stated |= {"stop": sorted(stops) or None} | section(our_entry(settings, path), "details", path)
    try:
        details: ModelDetails = from_json(ModelDetails, stated)
        if misfits := details.misfits(config):
            raise TypeError(misfits[0])
    except TypeError as error:
        raise MlxgptError(f"{path} has a damaged entry, {OURS}.details.{error}. {REMEDY}") from None
    # With a `prompt_end`, the template in the folder only stands in for that.
    template = read_chat_template(folder) if details.prompt_end is None else None
    return replace(details, chat_template=template, sampling=sampling_in(generation))


def sampling_in(generation: Json) -> Json | None:
    """The defaults that generation_config.json gives. A top_k of 0, or a null, gives none."""
    found = {name: value for name, value in generation.items() if is_sampling({name: value})}
    if generation.get("do_sample") is False:
        found["temperature"] = 0.0
    return {name: value for name, value in found.items() if value is not None} or None


def sampling_settings(details: ModelDetails) -> Json:
    """The reverse. transformers refuses to save settings for sampling beside greedy decoding."""
    sampling = details.sampling or {}
    if sampling.get("temperature") != 0:
        return {"do_sample": True} | sampling if sampling else {}
    return {"do_sample": False, "repetition_penalty": sampling.get("repetition_penalty", 1.0)}


def our_entry(settings: Json, path: Path) -> Json:
    ours: Json = section(settings, OURS, path)
    if type(stated := ours.get("format", FORMAT)) is not int:
        raise MlxgptError(f"{path} has a damaged entry, {OURS}.format. {REMEDY}")
    if stated > FORMAT:
        raise MlxgptError(f"{path} was written by a newer mlxgpt. Upgrade mlxgpt to open it.")
    return ours
