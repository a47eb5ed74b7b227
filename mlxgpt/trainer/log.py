"""A run's log: metrics.jsonl, and TensorBoard's event files if they are asked for."""

from typing import Any

from mlxgpt.config import TrainConfig
from mlxgpt.extras import needing
from mlxgpt.records import Json
from mlxgpt.store.run import Run


def event_writer(config: TrainConfig) -> Any:
    """The library's class, or None."""
    return config.log and needing("tensorboardX", "tensorboard", "--log tensorboard").SummaryWriter


class Log:
    def __init__(self, run: Run, config: TrainConfig, step: int) -> None:
        """What an earlier session logged after `step` is undone."""
        kind, self.run = event_writer(config), run
        self.events = kind and kind(
            str(run.events.absolute()), purge_step=step + 1 if step else None, flush_secs=5
        )

    def __call__(self, entry: Json) -> None:
        self.run.log(entry)
        if not self.events:
            return
        numbers = {
            f"train/{name.removeprefix('train_')}": value
            for name, value in entry.items()
            if name.startswith("train_") or name in ("learning_rate", "grad_norm")
        }
        numbers |= {f"validation/{name}": value for name, value in entry.get("scores", {}).items()}
        for name, value in numbers.items():
            if isinstance(value, float):
                self.events.add_scalar(name, value, entry["step"])

    def close(self) -> None:
        if self.events:
            self.events.close()
