"""Draw runs' training and validation curves, with a colour for each group of seeds."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mlxgpt.bounds import require_choice
from mlxgpt.disk import new_file
from mlxgpt.errors import MlxgptError
from mlxgpt.extras import needing
from mlxgpt.messages import settings_in_words
from mlxgpt.paths import writing
from mlxgpt.records import Json
from mlxgpt.store.run import Run
from mlxgpt.tools.listing import RunSummary, SeedGroup

AXES = {"steps": "step", "tokens": "tokens", "time": "seconds"}
FORMATS = (".png", ".svg", ".pdf")
JAPANESE_FONTS = ("Hiragino Sans", "Noto Sans CJK JP")
Curve = list[tuple[float, float]]


def require_plottable(path: Path, against: str) -> None:
    require_choice("against", against, tuple(AXES))
    if path.suffix.lower() not in FORMATS:
        raise MlxgptError(f"{path} is not named as a picture. End it in {', '.join(FORMATS)}.")
    needing("matplotlib", "plot", "Plotting")


def curves_of(run: RunSummary, against: str, score: str) -> tuple[Curve, Curve]:
    """Training and validation. If some points are from a sample of the held-out data, all are."""
    history = Run(run.run).history()
    # A log that lacks tokens and seconds gets them in proportion to its steps.
    each = {"tokens": run.tokens_seen or 0, "seconds": run.seconds or 0, "step": run.step or 1}[
        AXES[against]
    ] / (run.step or 1)

    def curve(pairs: list[tuple[Json, object]]) -> Curve:
        points = ((entry.get(AXES[against], each * entry["step"]), value) for entry, value in pairs)
        return [(x, y) for x, y in points if isinstance(x, int | float) and isinstance(y, float)]

    key = "estimate" if any("estimate" in entry for entry in history) else "scores"
    scored = [
        (entry, entry[key].get(score)) for entry in history if isinstance(entry.get(key), dict)
    ]
    trained = "train_reward" if score == "reward" else "train_loss"
    return curve([(entry, entry.get(trained)) for entry in history]), curve(scored)


def draw(runs: Sequence[RunSummary], groups: Sequence[SeedGroup], against: str) -> Any:
    """A figure of matplotlib's."""
    from matplotlib.figure import Figure

    score = "bits_per_byte" if all(run.bits_per_byte is not None for run in runs) else "loss"
    score = "reward" if all(run.command == "reinforce" for run in runs) else score
    units = ("reward" if score == "reward" else "loss", score)
    figure, by_folder = (
        Figure(figsize=(10, 4.2 + 0.2 * len(groups)), layout="constrained"),
        {run.run: run for run in runs},
    )
    panels, legend = figure.subplots(1, 2), {}
    for number, group in enumerate(groups):
        label = settings_in_words(group.settings)
        label += (
            f" ({len(group.runs)} seeds)" if len(group.runs) > 1 else f" ({group.runs[0].name})"
        )
        style = {
            "color": f"C{number}",
            "linestyle": ("-", "--", ":")[number // 10 % 3],
            "linewidth": 1,
        }
        for folder in group.runs:
            for panel, curve in zip(
                panels, curves_of(by_folder[folder], against, score), strict=True
            ):
                xs, ys = [x for x, _ in curve], [y for _, y in curve]
                (legend[label.strip()],) = panel.plot(
                    xs, ys, marker="." if panel is panels[1] else "", **style
                )
    for panel, title, unit in zip(panels, ("Training", "Validation"), units, strict=True):
        panel.set(
            title=title,
            xlabel="seconds" if against == "time" else against,
            ylabel=unit.replace("_", " "),
        )
        panel.grid(alpha=0.3)
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", frameon=False)
    return figure


def save_plot(
    path: Path, runs: Sequence[RunSummary], groups: Sequence[SeedGroup], against: str
) -> None:
    from matplotlib import font_manager, rc_context

    fonts = ["DejaVu Sans", *{*JAPANESE_FONTS} & {*font_manager.get_font_names()}]
    # Otherwise a name with two dollar signs would be read as a formula.
    with (
        rc_context({"text.parse_math": False, "font.family": fonts}),
        writing(path, "give another --plot"),
    ):
        path.parent.mkdir(parents=True, exist_ok=True)
        with new_file(path) as staging:
            draw(runs, groups, against).savefig(staging, format=path.suffix[1:].lower(), dpi=130)
