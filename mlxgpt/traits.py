"""What is true of a setting. Its field says so once: `steps: Annotated[int, Trait.LENGTH]`."""

from dataclasses import KW_ONLY, is_dataclass
from enum import Enum
from functools import cache
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints


class Trait(Enum):
    """A setting with none is an option of every command, fixed for the run, and listed."""

    DERIVED = "worked out by mlxgpt, so it is not an option"
    RESUMABLE = "may change when a run is resumed"
    INCIDENTAL = "changes nothing that is learned, so lists leave it out"
    LENGTH = "a limit of the run. To give one is to replace them all"
    MODEL = "settled by a checkpoint's weights and tokenizer, so a branch cannot change it"
    SPLIT = "decides what is held out"
    TOKENIZER = "decides the tokenizer"
    AUTO = "chosen by the auto preset"
    PATH = "stored as an absolute path"
    WORD = "one of a few words, in any letter case"
    NOT_FOR_TRAIN = "train"
    NOT_FOR_REINFORCE = "reinforce"
    NOT_FOR_TRANSLATE = "translate train"


class Setting(NamedTuple):
    type: Any
    traits: tuple[Trait, ...]


@cache
def settings_in(kind: type) -> dict[str, Setting]:
    """The fields of a dataclass and of those within it, side by side."""
    found: dict[str, Setting] = {}
    for name, hint in get_type_hints(kind, include_extras=True).items():
        plain, *traits = get_args(hint) if get_origin(hint) is Annotated else (hint,)
        if isinstance(plain, type) and is_dataclass(plain):
            found |= settings_in(plain)
        elif plain is not KW_ONLY:
            found[name] = Setting(plain, tuple(traits))
    return found


def names_with(trait: Trait, *kinds: type) -> set[str]:
    return {name for kind in kinds for name, s in settings_in(kind).items() if trait in s.traits}


def option_types(kind: type, command: str) -> dict[str, Any]:
    """Those settings that are options of this command."""
    return {
        name: setting.type
        for name, setting in settings_in(kind).items()
        if not any(trait is Trait.DERIVED or trait.value == command for trait in setting.traits)
    }
