"""The options that say how files are read, which every command that reads them shares."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from mlxgpt.errors import MlxgptError
from mlxgpt.traits import Trait, settings_in

EVERY_FIELD = "*"  # as a text field: all the text in a row


class UsualField(str):
    """This default yields to the columns of examples. A `text` that the user names does not."""


USUAL_FIELD = UsualField("text")


@dataclass(frozen=True)
class Reading:
    encoding: str = "utf-8"
    encoding_of: Annotated[tuple[str, ...], Trait.NOT_FOR_TRANSLATE] = ()  # each is GLOB=ENCODING
    # The one column to read, as plain text.
    text_field: Annotated[str, Trait.NOT_FOR_REINFORCE, Trait.NOT_FOR_TRANSLATE] = ""
    include: Annotated[tuple[str, ...], Trait.NOT_FOR_TRANSLATE] = ()
    exclude: Annotated[tuple[str, ...], Trait.NOT_FOR_TRANSLATE] = ()
    # Keep markup, markers, licences, and generated and ignored files.
    verbatim: Annotated[bool, Trait.NOT_FOR_TRANSLATE] = False
    columns: Annotated[str, Trait.NOT_FOR_TRAIN] = ""  # which column of a table is which
    label_folders: Annotated[
        bool, Trait.NOT_FOR_TRAIN, Trait.NOT_FOR_REINFORCE, Trait.NOT_FOR_TRANSLATE
    ] = False

    def __post_init__(self) -> None:
        for name in repeatable():
            globs = getattr(self, name)
            if not isinstance(globs, tuple) or not all(isinstance(g, str) and g for g in globs):
                option = name.replace("_", "-")
                raise MlxgptError(f"{option} is {globs!r}. Give a glob, or a list of globs.")
        for name in ("encoding", "text_field", "columns"):
            if not isinstance(value := getattr(self, name), str):
                raise MlxgptError(f"{name.replace('_', '-')} is {value!r}. Give a string.")
        for name in ("verbatim", "label_folders"):
            if (value := getattr(self, name)) not in (True, False):
                raise MlxgptError(f"{name.replace('_', '-')} is {value!r}. Give True or False.")
        for glob, _, encoding in (pair.rpartition("=") for pair in self.encoding_of):
            if not glob:
                raise MlxgptError("--encoding-of takes a glob and an encoding: 'old/*=cp1252'.")
            require_encoding(encoding)
        require_encoding(self.encoding)

    @staticmethod
    def of(**options: Any) -> "Reading":
        given = with_tuples(options).items()
        return Reading(**{k: v for k, v in given if v is not None and v is not USUAL_FIELD})


def repeatable() -> list[str]:
    return [name for name, found in settings_in(Reading).items() if found.type == tuple[str, ...]]


def with_tuples(options: Mapping[str, Any]) -> dict[str, Any]:
    """A repeatable option may come as one value or as a list. An empty one is not given."""

    def as_tuple(value: object) -> object:
        if isinstance(value, list | tuple):
            return tuple(value) or None
        return None if value is None else (value,)

    return {name: as_tuple(v) if name in repeatable() else v for name, v in options.items()}


def require_encoding(encoding: str) -> None:
    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        raise MlxgptError(
            f"{encoding!r} is not a text encoding. Give --encoding a name such as utf-8, utf-16, "
            "cp932 or cp1252."
        ) from None
