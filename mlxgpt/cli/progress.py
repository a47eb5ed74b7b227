"""Show training as it goes and when it ends: a bar on a terminal, plain lines elsewhere."""

import sys
import time
from typing import Self

from mlxgpt.api.progress import Bar, reward_in_words, step_in_words
from mlxgpt.cli.terminal import as_line, note
from mlxgpt.trainer.events import Evaluated, Event, Note, Stepped, Tokenizing, TrainResult

SECONDS_BETWEEN_LINES = 10
LABELS_SHOWN, EXAMPLES_SHOWN = 20, 10
SCORES = {
    "loss": "loss {:.4f}",
    "bits_per_byte": "{:.3f} bits per byte",
    "accuracy": "accuracy {:.1%}",
    "ranked_right": "{:.1%} of pairs ranked right",
    "reward_accuracy": "{:.1%} by DPO's reward",
    "chosen_log_prob": "log-probability {:.2f} for a chosen reply",
}


class Display:
    """Use it as `with Display() as display`, and call `display` with each event."""

    def __enter__(self) -> Self:
        self.bar: Bar | None = None
        self.scored_in_full, self.next_examples = False, 0.0
        self.next_line = time.monotonic() + 2
        # An editor's dumb terminal is not interactive.
        if sys.stderr.isatty() and (bar := Bar(transient=True)).console.is_interactive:
            self.bar = bar
            bar.start()
        return self

    def __exit__(self, *failure: object) -> None:
        if self.bar:
            self.bar.stop()
            self.bar = None  # Any later line is printed as it is.

    def __call__(self, event: Event) -> None:
        match event:
            case Note(text):
                self.line(text)
            case Evaluated(sampled=True) if self.scored_in_full:
                pass  # A sample is easier or harder than the whole, so the two would zigzag.
            case Evaluated(step, scores, sampled) if scores.keys() & {"loss", "reward"}:
                self.scored_in_full = step > 0 and not sampled
                scope = ", on a sample" if sampled else ""
                self.line(f"step {step:,}: held-out {scores_in_words(scores)}{scope}")
            case Tokenizing(done) if done < 1:
                self.status(done, "encoding the text")
            case Tokenizing() if self.bar:
                self.status(0, "compiling the step")
            case Stepped():
                self.status(event.share_done, step_in_words(event))
                if event.examples and event.share_done >= self.next_examples:
                    self.next_examples = event.share_done + 1 / EXAMPLES_SHOWN
                    for name, text in event.examples.items():
                        self.line(f"step {event.step:,}, {name} of a group: {text}")

    def line(self, text: str) -> None:
        if self.bar:
            self.bar.console.out(as_line(text), highlight=False)
        else:
            note(text)

    def status(self, done: float, text: str) -> None:
        if self.bar:
            self.bar.update(done, text)
        elif time.monotonic() >= self.next_line:
            self.next_line = time.monotonic() + SECONDS_BETWEEN_LINES
            note(f"{done:4.0%} {text}")


def scores_in_words(scores: dict[str, float]) -> str:
    if "reward" in scores:
        return reward_in_words(scores)
    words = ", ".join(form.format(scores[name]) for name, form in SCORES.items() if name in scores)
    return f"{words} ({sources})" if (sources := sources_in_words(scores)) else words


def sources_in_words(scores: dict[str, float]) -> str:
    """A mixture's bits per byte, for each source."""
    numbers = [name.rpartition("_")[2] for name in scores if name.startswith("bits_per_byte_")]
    return ", ".join(f"source {n}: {scores[f'bits_per_byte_{n}']:.3f}" for n in numbers)


def label_lines(scores: dict[str, float]) -> list[str]:
    """What accuracy alone hides: how well guessing would do, and how each label fares."""
    if "longer_right" in scores:
        return [f"Always choosing the longer reply would score {scores['longer_right']:.1%}."]
    if "commonest_share" not in scores:
        return []
    lines = [f"Always giving the commonest answer would score {scores['commonest_share']:.1%}."]
    labels = list(dict.fromkeys(name.partition(":")[2] for name in scores if ":" in name))
    for label in labels[:LABELS_SHOWN]:
        precision, recall = (scores.get(f"{kind}:{label}") for kind in ("precision", "recall"))
        given = "never given" if precision is None else f"precision {precision:.1%}"
        found = "not among the rows" if recall is None else f"recall {recall:.1%}"
        lines.append(f"  {label[:40]!r}: {given}, {found}")
    if len(labels) > LABELS_SHOWN:
        lines.append(f"  and {len(labels) - LABELS_SHOWN:,} more, which --json lists")
    return lines


def summary(result: TrainResult) -> list[str]:
    scores, lines = result.scores, []
    if result.text:
        lines += ["", f"A sample at step {result.step:,}:", "", result.text.strip("\n"), ""]
    speed = f" at {result.tokens_per_second:,.0f} a second" if result.tokens_per_second else ""
    lines.append(f"Trained for {result.step:,} steps on {result.tokens_seen:,} tokens{speed}.")
    if "train_loss" in scores:
        lines.append(f"Training text: loss {scores['train_loss']:.4f}.")
    if result.initial_scores:
        lines.append(f"Held out, before fine-tuning: {scores_in_words(result.initial_scores)}.")
    if not scores.keys() & {"loss", "reward"}:
        lines.append("Nothing was held out, so there is no telling how it does on new text.")
    else:
        lines.append(f"Held out: {scores_in_words(scores)}.")
    best = result.best_scores or scores
    if any(best.get(name) != scores.get(name) for name in ("loss", "reward")):
        lines.append(f"Held out, at its best: {scores_in_words(best)}.")
    lines += label_lines(best)
    if xz := scores.get("xz_bits_per_byte"):
        lines.append(
            f"Baseline: xz needs {xz:.3f} bits per byte once it has read the training text."
        )
    return [*lines, f"Other commands use the best checkpoint, {result.best_checkpoint}"]
