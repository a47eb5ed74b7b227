"""`mlxgpt sample`."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from mlxgpt.cli import options
from mlxgpt.cli.terminal import note, show, show_json
from mlxgpt.config import SampleConfig

if TYPE_CHECKING:
    from mlxgpt.generation.language_model import LanguageModel


@click.command("sample")
@options.model
@click.option("--prompt", default="", help="The text to continue.")
@click.option("--max-tokens", default=SampleConfig.max_tokens, help="The most tokens to add.")
@click.option(
    "--temperature", default=SampleConfig.temperature, help="0 is greedy; more is wilder."
)
@click.option("--top-k", type=int, help="Choose among the K likeliest tokens only.")
@click.option("--top-p", default=1.0, help="Choose among the likeliest that add up to P only.")
@click.option("--seed", type=int, help="Makes the text repeatable.")
@click.option("--stop", multiple=True, help="End just before this text. May be repeated.")
@click.option("--samples", type=click.IntRange(1, 10**6), default=1, help="How many to write.")
@click.option("--copied", is_flag=True, help="Report the longest copy from the training text.")
@options.as_written
@options.as_json
def command(
    model: str | None, prompt: str, samples: int, copied: bool, as_json: bool, **settings: Any
) -> None:
    """Continue a prompt."""
    config = SampleConfig(**settings)
    from mlxgpt.evaluation.copying import longest_copy
    from mlxgpt.loading import load, training_tokens

    loaded = load(model, note=note)
    tokens = training_tokens(loaded) if copied else None
    reports = []
    for number in range(samples):
        if number and not as_json:
            show("\n" + "-" * 40 + "\n")
        seed = None if config.seed is None else (config.seed + number) % 2**32
        report = write(loaded, prompt, replace(config, seed=seed), quietly=as_json)
        if tokens:
            report["copied"] = copy = longest_copy(report["text"][len(prompt) :], tokens)
            note(f"Longest copy from the training text: {len(copy)} characters, {copy!r}")
        reports.append(report)
    if as_json:
        show_json(reports[0] | {"step": loaded.step, "samples": reports})


def write(
    loaded: "LanguageModel", prompt: str, config: SampleConfig, quietly: bool
) -> dict[str, Any]:
    """Show one sample as it is drawn, and return the facts about it."""
    ids: list[int] = []

    def recorded(tokens: Iterator[int]) -> Iterator[int]:
        for token in tokens:
            ids.append(token)
            yield token

    started, text = time.perf_counter(), loaded.framed(prompt)
    tokens = loaded.continue_ids(loaded.prompt_ids(prompt), config)
    if not quietly:
        show(text, end="")
    for piece in loaded.detokenize(recorded(tokens), config.stop):
        text += piece
        if not quietly:
            show(piece, end="")
    if not quietly:
        show("")
    speed = len(ids) / (time.perf_counter() - started)
    return {"text": text, "ids": ids, "tokens": len(ids), "tokens_per_second": speed}
