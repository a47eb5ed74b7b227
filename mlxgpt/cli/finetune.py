"""`mlxgpt finetune`."""

from pathlib import Path
from typing import Any

import click

from mlxgpt.cli import options
from mlxgpt.cli.terminal import examples
from mlxgpt.cli.training import run_command
from mlxgpt.presets import FINETUNING

DEFAULTS = vars(FINETUNING) | {
    "steps": "three passes, from 100 to 5,000",
    "batch_size": "8; 32 for labels, 4 with --notes, and fewer for a short text",
    "learning_rate": "0.0768 / width; times 3 with LoRA, and 0.05 with DPO",
    "dropout": "0.1, or 0 with LoRA, DPO or a Llama or Qwen",
    "precision": "float32, or bfloat16 for LoRA on a 16-bit model on a GPU",
    "context": "the model's, but at most 256 for plain text, or 128 for a short one",
    "held_out": 0.1,
}


@options.stating(DEFAULTS)
@click.command(
    "finetune",
    epilog=examples("mlxgpt finetune plays.txt --model HuggingFaceTB/SmolLM2-135M --lora 8"),
)
@click.argument("files", nargs=-1, metavar="FILE...")
@options.model
@options.lora
@options.bits
@options.notes
@options.training
@click.option("--text-field", help="Learn the plain text in this field.  [default: text]")
@options.columns
@options.label_folders
@options.finding
@options.splitting
@click.option("--context", type=int, help="The most tokens in a row.")
@click.option(
    "--lm-weight",
    type=float,
    help="Add this much of the next-token loss.  [default: 0 with labels, 1 with preferences]",
)
@click.option(
    "--beta",
    type=float,
    help="DPO's beta. Higher stays closer to the starting model.  [default: 0.5]",
)
@click.option(
    "--reward-model",
    is_flag=True,
    default=None,
    help="With preferences, learn to score replies, for `mlxgpt reinforce`.",
)
@click.option(
    "--from-scratch",
    is_flag=True,
    default=None,
    help="Keep only the model's shape and tokenizer, to see what pretraining is worth.",
)
def command(files: tuple[str, ...], **settings: Any) -> None:
    """Fine-tune a model on new text or examples.

    FILE is plain text, or a table (JSON, CSV, TSV or Parquet) with the columns prompt and
    completion; text and label; messages; or prompt, chosen and rejected.
    With --notes, its columns are question and answer, and the model learns to read notes.
    The model itself is left as it is.
    """
    run_command("finetune", files, settings, next_command)


def next_command(run: Path) -> str:
    from mlxgpt.store.checkpoint import Checkpoint
    from mlxgpt.store.run import Run

    kind = Run(run).record().settings["kind"]
    if kind == "labels":
        return "classify --model {} --text TEXT"
    if kind == "reward":
        return "reinforce PROMPTS --model MODEL --reward {}"
    if kind == "reader":
        return "chat --model {} --notes PATH"
    chats = (
        kind != "text" and Checkpoint(Run(run).checkpoints()[0]).manifest.details.prompt_end is None
    )
    return "chat --model {}" if chats else "sample --model {} --prompt TEXT"
