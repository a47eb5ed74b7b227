"""`mlxgpt export`."""

import shlex

import click

from mlxgpt.cli import options
from mlxgpt.cli.terminal import examples, note, show, show_json
from mlxgpt.messages import size_in_words
from mlxgpt.sizes import count_parameters


@click.command(
    "export",
    epilog=examples("mlxgpt export --model runs/modern-1 --out bard.gguf --bits 8"),
)
@options.model
@click.option(
    "--format",
    type=click.Choice(["hf", "gguf", "peft"], case_sensitive=False),
    help="hf is a folder for transformers and mlx-lm; gguf is a file for llama.cpp; "
    "peft is a LoRA adapter, which the others merge in.  "
    "[default: gguf if --out ends in .gguf, or else hf]",
)
@click.option("--out", metavar="PATH", required=True, help="A new folder, or a new file for gguf.")
@click.option(
    "--bits",
    type=click.Choice([32, 16, 8, 4]),
    help="float32, float16 or bfloat16 as the model needs, or quantised weights.  [default: 32]",
)
@click.option(
    "--calibrate",
    metavar="TEXT",
    multiple=True,
    help="Quantise to about 4 bits, calibrated on this text. May be repeated.",
)
@options.as_json
def command(
    model: str | None,
    format: str | None,
    out: str,
    bits: int | None,
    calibrate: tuple[str, ...],
    as_json: bool,
) -> None:
    """Write a model and its tokenizer for transformers, mlx-lm or llama.cpp."""
    from mlxgpt.api.export import destination, export
    from mlxgpt.convert.programs import obstacles
    from mlxgpt.convert.tokenizer_export import chat_template
    from mlxgpt.loading import load

    target, format = destination(out, format, bits, bool(calibrate))
    bits = 4 if calibrate else bits
    loaded = load(model, note=note)
    export(loaded, target, format, note=note, bits=bits, calibrate=calibrate)
    size = sum(path.stat().st_size for path in [target, *target.rglob("*")] if path.is_file())
    config, reasons = loaded.config, obstacles(loaded.config, loaded.tokenizer, format, bits)
    programs = [program for program, reason in reasons.items() if reason is None]
    if as_json:
        report = {"out": target, "format": format, "bytes": size, "programs": programs}
        facts = {"parameters": count_parameters(config), "vocab_size": config.vocab_size}
        show_json(report | facts | {"step": loaded.step})
        return
    show(f"Exported {loaded.name} to {target} ({size_in_words(size)}).")
    show(f"It loads in: {', '.join(programs)}.")
    for program, reason in reasons.items():
        if reason:
            show(f"Not in {program}: {reason}.")
    # Other tools do not slide a window as we do, so they must stop short of the context.
    path, count = shlex.quote(str(target)), min(config.context // 2, 200)
    if format == "gguf":
        # Without these, llama.cpp aborts on a model that has a template.
        chat = " --jinja --single-turn" if chat_template(loaded.details) else ""
        note(f"Next: llama-completion -m {path} -n {count}{chat} --prompt TEXT")
    elif "mlx-lm" in programs:
        note(f"Next: mlx_lm.generate --model {path} --max-tokens {count} --prompt TEXT")
