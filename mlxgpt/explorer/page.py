"""Join the static files into one page, which may carry its own answers and need no server."""

import base64
import hashlib
import json
from importlib.resources import files
from pathlib import Path
from string import Template

from mlxgpt.errors import MlxgptError
from mlxgpt.explorer import why
from mlxgpt.explorer.answers import (
    about_model,
    embedding_map,
    forward_pass,
    learning_step,
    positions,
)
from mlxgpt.explorer.privacy import PrivateLabels
from mlxgpt.explorer.questions import describe_error
from mlxgpt.explorer.source import Explored
from mlxgpt.paths import writing
from mlxgpt.records import Json

STATIC = files("mlxgpt.explorer") / "static"
STYLES = ("page", "figures", "learning", "why")
# In this order they become one module: a saved page has nowhere to import from.
SCRIPTS = (
    "english",
    "japanese",
    "dom",
    "overflow",
    "state",
    "source",
    "prompt",
    "signs",
    "tokens",
    "map",
    "embeddings",
    "positions",
    "attention",
    "lens",
    "next",
    "parameters",
    "learning",
    "training",
    "heads",
    "patch",
    "origins",
    "overview",
    "redraw",
    "place",
    "frame",
    "main",
)
SIGNATURE = b'<meta name="generator" content="mlxgpt explore">'


def page(saved: Json | None = None) -> bytes:
    style, script = joined(STYLES, "css"), joined(SCRIPTS, "js")
    # The browser runs this script and this style, and nothing that a token's text might spell.
    policy = (
        f"default-src 'none'; script-src {fingerprint(script)}; style-src {fingerprint(style)}; "
        f"img-src data:; base-uri 'none'; connect-src '{'none' if saved else 'self'}'"
    )
    answers = json.dumps(saved).replace("<", "\\u003c")  # so that no text can end its element
    template = Template((STATIC / "page.html").read_text("utf-8"))
    return template.substitute(policy=policy, style=style, script=script, saved=answers).encode()


def joined(names: tuple[str, ...], suffix: str) -> str:
    return "\n".join((STATIC / f"{name}.{suffix}").read_text("utf-8") for name in names)


def fingerprint(code: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()}'"


def save_page(source: Explored, path: Path) -> None:
    """A page with all that its one prompt leads to, before and after training."""
    model, labels = about_model(source, {}), source.subject(trained=True).labels
    tokens = range(labels.tokenizer.vocab_size)
    question = {"prompt": model["prompt"], "added": []}
    saved: Json = {
        "model": model,
        "with_text": source.opened.with_text,
        "has_unnamed": isinstance(labels, PrivateLabels) and any(map(labels.hides, tokens)),
        "trained": answers_to(source, question | {"trained": True}, model["small"]),
        "untrained": answers_to(source, question | {"trained": False}, model["small"]),
    }
    ids = [token["id"] for token in saved["trained"]["forward"]["tokens"]]
    # A draw may land on any token.
    saved["labels"] = [labels.of(token, ids) for token in tokens]
    with writing(path, "choose another place with --save"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(page(saved))


def answers_to(source: Explored, question: Json, small: bool) -> Json:
    forward = forward_pass(source, question)
    maps = {
        ",".join(map(str, words)): embedding_map(source, question | {"words": words})
        for words in [[], *([token["id"]] for token in forward["tokens"])]
    }
    answers = {"forward": forward, "maps": maps, "positions": positions(source, question)}
    # The heads of a large model would take too long.
    optional = {"learning": learning_step} | ({"heads": why.heads} if small else {})
    for name, answer in optional.items():
        try:
            answers[name] = answer(source, question)
        except MlxgptError as error:  # The other steps can still be shown.
            answers[name] = describe_error(error)
    return answers


def require_replaceable(path: Path) -> None:
    """A slip such as `--save book.txt` must not destroy the book."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise MlxgptError(f"A browser would not open {path} as a page. End the name in .html.")
    if path.is_file():
        with path.open("rb") as file:
            if SIGNATURE in file.read(1000):
                return
    if path.exists():
        raise MlxgptError(f"{path} exists and is not a saved page. Choose another name.")
