"""`mlxgpt sample`."""

import random
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import click

from mlxgpt.cli import options
from mlxgpt.cli.terminal import examples, note, read_text, show, show_json
from mlxgpt.config import SampleConfig
from mlxgpt.errors import MlxgptError

SEPARATOR = "\n" + "-" * 40 + "\n\n"


@click.command(
    "sample", epilog=examples('mlxgpt sample --prompt "First Citizen:" --temperature 0.7')
)
@options.model
@options.bits
@click.option("--prompt", default="", help="The text to continue, or - for standard input.")
@click.option("--prompts", metavar="FILE", help="Continue each line of this file, in batches.")
@options.encoding
@click.option("--max-tokens", default=SampleConfig.max_tokens, help="The most tokens to add.")
@options.sampling
@options.schema
@click.option("--no-heal", is_flag=True, help="Keep the prompt's last tokens as they were typed.")
@click.option(
    "--samples", type=click.IntRange(1, 10**6), default=1, help="How many samples for each prompt."
)
@click.option("--copied", is_flag=True, help="Report the longest copy from the training text.")
@options.as_written
@options.as_json
def command(
    model: str | None,
    bits: int | None,
    prompt: str,
    prompts: str | None,
    encoding: str,
    samples: int,
    copied: bool,
    schema: dict[str, Any] | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Continue a prompt, or many."""
    settings["heal"] = not settings.pop("no_heal")
    options.check_sampling(settings)
    if prompt and prompts is not None:
        raise click.UsageError("Give --prompt or --prompts, not both.")
    if prompts is None and prompt != "-" and encoding != "utf-8":
        raise click.UsageError("--encoding is for the file that --prompts names.")
    from mlxgpt.evaluation.copying import longest_copy
    from mlxgpt.generation.schema import require_whole
    from mlxgpt.generation.text_request import TextRequest
    from mlxgpt.loading import load, training_tokens

    prompt = read_text("-", encoding) if prompt == "-" else prompt
    texts = [prompt] if prompts is None else read_prompts(prompts, encoding)
    loaded = load(model, note=note, bits=bits)
    if loaded.details.chat_template and not as_json:
        note("This only continues the text. For a reply to it, use `mlxgpt chat`.")
    tokens = training_tokens(loaded) if copied else None
    started, live = time.perf_counter(), len(texts) == samples == 1 and not as_json
    if samples > 1 and settings["seed"] is None:  # so that a model's greedy default gives way
        settings["seed"] = random.getrandbits(32)
    config, engine = loaded.sample_config(**settings), loaded.engine()
    rows = engine.run(loaded.request(*each, schema) for each in requests(texts, samples, config))
    if live:
        rows = iter([row := loaded.request(texts[0], config, schema)])
        show(loaded.framed(texts[0]), end="")
        for piece in engine.stream(row):
            show(piece, end="")
    reports: list[dict[str, Any]] = []
    unfinished: list[TextRequest] = []
    for number, row in enumerate(rows):
        text = loaded.framed(texts[number // samples]) + row.text
        report: dict[str, Any] = {"text": text, "ids": row.ids, "tokens": len(row.ids)}
        report["finish_reason"] = row.finish_reason
        if row.finish_reason == "length" and not unfinished:
            unfinished.append(row)
        if as_json:
            reports.append(report)
        else:
            show("" if live else SEPARATOR * (number > 0) + text)
        if tokens:
            report["copied"] = copy = longest_copy(row.text, tokens)
            note(f"Longest copy from the training text: {len(copy)} characters, {copy!r}")
    if as_json:
        speed = sum(report["tokens"] for report in reports) / (time.perf_counter() - started)
        reports = [report | {"tokens_per_second": speed} for report in reports]
        show_json(reports[0] | {"step": loaded.step, "samples": reports})
    require_whole(unfinished)  # last, so that the other samples are not lost


def requests(
    texts: list[str], samples: int, config: SampleConfig
) -> Iterator[tuple[str, SampleConfig]]:
    """Every prompt's first sample has the seed, and each further one the next."""
    for text in texts:
        for number in range(samples):
            seed = None if config.seed is None else (config.seed + number) % 2**32
            yield text, replace(config, seed=seed)


def read_prompts(path: str, encoding: str) -> list[str]:
    """The lines that are not blank, as they stand."""
    from mlxgpt.data.files import lines_of, open_text, shown

    with open_text(path, encoding) as text:
        lines = [line.removesuffix("\n") for line in lines_of(text, shown(path)) if line.strip()]
    if not lines:
        raise MlxgptError(f"{shown(path)} is empty. Give it one prompt on each line.")
    return lines
