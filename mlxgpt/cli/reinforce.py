"""`mlxgpt reinforce`."""

from pathlib import Path
from typing import Any

import click

from mlxgpt.cli import options
from mlxgpt.cli.terminal import examples
from mlxgpt.cli.training import run_command
from mlxgpt.presets import REINFORCING

DEFAULTS = vars(REINFORCING) | {
    "batch_size": "4 groups of replies",
    "learning_rate": "0.023 / width, and 3.9e-05 at most; times 3 with LoRA",
    "precision": "float32, or bfloat16 for LoRA on a 16-bit model on a GPU",
    "context": "the model's",
    "held_out": 0.1,
    "group": 8,
    "kl": 0.05,
    "max_tokens": "64; with exact, 8 more than the longest answer",
}


@options.stating(DEFAULTS)
@click.command(
    "reinforce",
    epilog=examples("mlxgpt reinforce sums.csv --model runs/helper --reward exact --minutes 5"),
)
@click.argument("files", nargs=-1, metavar="PROMPTS...")
@options.model
@click.option(
    "--reward",
    metavar="exact|RUN|FILE.py:FUNCTION",
    help="The row's answer, a reward model or a classifier, or a function of (prompt, reply).",
)
@click.option("--label", help="With a classifier, the label whose probability is the reward.")
@click.option("--group", type=int, help="How many replies to each prompt are compared.")
@click.option(
    "--kl", type=float, help="The weight of the KL penalty for leaving the starting model."
)
@click.option("--max-tokens", type=int, help="The most tokens in a reply.")
@options.lora
@options.bits
@options.training
@options.columns
@options.finding
@click.option("--context", type=int, help="The most tokens in a prompt and its reply.")
def command(files: tuple[str, ...], **settings: Any) -> None:
    """Teach a model to earn a reward, by reinforcement learning (GRPO).

    PROMPTS has a prompt on each line, or is a table with a column prompt or messages, and for
    exact a column answer. The model itself is left as it is.
    """
    run_command("reinforce", files, settings, next_command)


def next_command(run: Path) -> str:
    from mlxgpt.loading import load_details

    details = load_details(run)
    chats = details.chat_template and details.prompt_end is None
    return "chat --model {}" if chats else "sample --model {} --prompt TEXT"
