"""A progress bar on one line of standard error, which a terminal and a notebook both redraw."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from mlxgpt.messages import time_in_words
from mlxgpt.trainer.events import Evaluated, Event, OnEvent, Stepped

WIDTH, SECONDS = 20, 0.2


class Bar:
    def __init__(self) -> None:
        self.done, self.training, self.validation = 0.0, "starting", ""
        self.drawn_at, self.length = 0.0, 0

    def __call__(self, event: Event) -> None:
        if isinstance(event, Stepped):
            left = (
                f", {time_in_words(event.seconds_left)} left"
                if event.seconds_left and event.share_done < 1
                else ""
            )
            self.done = event.share_done
            self.training = f"step {event.step:,}, loss {event.train_loss:.3f}{left}"
        elif isinstance(event, Evaluated) and "loss" in event.scores:
            self.validation = f"; held out {event.scores['loss']:.3f}"
        if time.monotonic() >= self.drawn_at + SECONDS:
            self.draw()

    def draw(self, end: str = "") -> None:
        bar = "#" * round(WIDTH * self.done)
        line = f"[{bar:-<{WIDTH}}] {self.done:4.0%} {self.training}{self.validation}"
        sys.stderr.write(f"\r{line:<{self.length}}{end}")
        sys.stderr.flush()
        self.drawn_at, self.length = time.monotonic(), len(line)


@contextmanager
def with_bar(on_event: OnEvent, wanted: bool) -> Iterator[OnEvent]:
    if not wanted:
        yield on_event
        return
    bar = Bar()

    def both(event: Event) -> None:
        bar(event)
        on_event(event)

    try:
        yield both
    finally:
        bar.draw("\n")
