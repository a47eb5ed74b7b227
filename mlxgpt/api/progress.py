"""The progress bar of the commands and of `progress=True`. rich is imported only to draw one."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mlxgpt.messages import time_in_words
from mlxgpt.trainer.events import Evaluated, Event, OnEvent, Stepped

DRAWS_PER_SECOND = 4


class Bar:
    """On standard error, or in a notebook's cell. A `transient` one is erased when it stops."""

    def __init__(self, transient: bool = False) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

        self.console = Console(stderr=True)
        self.progress = Progress(
            BarColumn(20),
            TaskProgressColumn(),
            TextColumn("{task.description}", markup=False),
            console=self.console,
            transient=transient,
            refresh_per_second=DRAWS_PER_SECOND,
            redirect_stdout=sys.stdout.isatty(),  # What is printed to a pipe must reach it.
        )
        self.task = self.progress.add_task("starting", total=None)
        self.cell_output: Any = None
        self.next_draw = 0.0

    def start(self) -> None:
        if self.console.is_jupyter:  # rich's own way to redraw there needs ipywidgets.
            from IPython.display import display

            self.cell_output = display(self.progress, display_id=True)
        else:
            self.progress.start()
            self.console.show_cursor()  # A process that is killed could not give it back.

    def update(self, done: float, text: str) -> None:
        self.progress.update(self.task, total=1, completed=done, description=text)
        if self.cell_output and time.monotonic() >= self.next_draw:
            self.next_draw = time.monotonic() + 1 / DRAWS_PER_SECOND
            self.cell_output.update(self.progress)

    def stop(self) -> None:
        if self.cell_output:
            self.cell_output.update(self.progress)
        else:
            self.progress.stop()


def reward_in_words(scores: dict[str, float]) -> str:
    error = f" ± {scores['standard_error']:.3f}" if "standard_error" in scores else ""
    length = f"{scores['reply_tokens']:.1f} tokens a reply"
    return f"reward {scores['reward']:.3f}{error}, KL {scores['kl']:z.2f}, {length}"


def step_in_words(event: Stepped, with_speed: bool = True) -> str:
    state = reward_in_words(event.metrics) if event.metrics else f"loss {event.train_loss:.3f}"
    words = f"step {event.step:,}, {state}"
    if with_speed and event.tokens_per_second:
        words += f", {event.tokens_per_second:,.0f} tokens/s"
    if event.seconds_left and event.share_done < 1:
        words += f", {time_in_words(event.seconds_left)} left"
    return words


@contextmanager
def with_bar(on_event: OnEvent, wanted: bool) -> Iterator[OnEvent]:
    if not wanted:
        yield on_event
        return
    bar, done, training, validation = Bar(), 0.0, "starting", ""

    def draw_and_pass_on(event: Event) -> None:
        nonlocal done, training, validation
        if isinstance(event, Stepped):
            done, training = event.share_done, step_in_words(event, with_speed=False)
        elif isinstance(event, Evaluated) and event.scores.keys() & {"loss", "reward"}:
            validation = f"; held out {event.scores.get('loss', event.scores.get('reward')):.3f}"
        bar.update(done, training + validation)
        on_event(event)

    bar.start()
    try:
        yield draw_and_pass_on
    finally:
        bar.stop()
