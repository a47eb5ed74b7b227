"""Runs are listed, grouped by seed and plotted, old and damaged ones among them."""

import shutil
import statistics
from pathlib import Path

import needs
import pytest
import tiny
from small_runs import command, refusal, report, unhurried  # noqa: F401

import mlxgpt
from mlxgpt.api.runs import compared
from mlxgpt.store.run import Run
from mlxgpt.tools.plot import draw

pytestmark = pytest.mark.usefixtures("unhurried")

OLD = Path(__file__).parents[1] / "fixtures/resumable"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ablation")
    (folder / "text.txt").write_text(tiny.text(60))
    return {
        (rate, seed): mlxgpt.train(
            folder / "text.txt",
            out=folder / f"runs/{rate}-{seed}",
            steps=12,
            seed=seed,
            learning_rate=rate,
            **tiny.OPTIONS,
        )
        for rate in (0.01, 0.1)
        for seed in range(3)
    }


@pytest.fixture(autouse=True)
def copied(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(trained[0.1, 0].run.parent, "runs")


def test_runs_are_listed_with_their_scores_and_the_settings_that_differ(trained):
    found = report("runs")
    assert found["differing"] == ["learning_rate", "seed"]
    assert {
        (run["run"], run["step"], run["state"], run["bits_per_byte"]) for run in found["runs"]
    } == {
        (f"runs/{result.run.name}", 12, "finished", result.best_scores["bits_per_byte"])
        for result in trained.values()
    }
    assert "learning-rate=0.1 seed=2" in command("runs").stdout
    assert "no folder" in refusal("runs", "elsewhere")


def test_a_damaged_run_is_marked_and_hides_no_other():
    Path("runs/0.1-0/run.json").write_text("{")
    Path("runs/0.1-1/checkpoints/step-12/model.safetensors").write_bytes(b"torn")
    Path("runs/0.1-2/checkpoints/step-12/checkpoint.json").unlink()
    Path("runs/notes").mkdir()
    shutil.copytree(OLD / "train", "runs/old\x1b")
    states = {run.run.name: run.state for run in mlxgpt.runs()}
    assert states == {f"0.1-{n}": "damaged" for n in range(3)} | {
        f"0.01-{n}": "finished" for n in range(3)
    } | {"old\x1b": "stopped"}
    listed = command("runs")
    assert "model.safetensors is damaged" in listed.stderr and "\x1b" not in listed.stdout
    with Run(Path("runs/old\x1b")).locked():
        assert mlxgpt.runs("runs/old\x1b")[0].state == "training"
    assert "0.1-0 is left out" in report("compare")["notes"]


def test_runs_that_differ_only_by_seed_become_a_mean_and_a_spread(trained):
    shutil.copytree("runs/0.1-0", "runs/repeat")
    groups, notes = mlxgpt.compare(sorted(Path("runs").iterdir()), note=(said := []).append), said
    assert [(g.settings, g.seeds) for g in groups] == [
        ({"learning_rate": 0.01}, [0, 1, 2]),
        ({"learning_rate": 0.1}, [0, 1, 2]),
        ({"learning_rate": 0.1}, [0]),
    ]
    scores = [trained[0.1, seed].best_scores["bits_per_byte"] for seed in range(3)]
    mean, spread = statistics.mean(scores), statistics.stdev(scores)
    assert (groups[1].means["bits_per_byte"], groups[1].spreads["bits_per_byte"]) == pytest.approx(
        (mean, spread)
    )
    assert f"{mean:.3f} ± {spread:.3f}" in command("compare").stdout and not notes


def test_scores_on_different_text_are_warned_of():
    mlxgpt.train(config="runs/0.1-0", held_out=0.3, steps=1, out="other")
    assert "different text" in report("compare", "runs/0.1-0", "other")["notes"]
    found = report("compare", "runs/0.1-0", OLD)
    assert "different text" in found["notes"] and len(found["runs"]) == 4
    assert "is not a run" in refusal("compare", "runs/0.1-0/tokens")


@pytest.mark.parametrize(("against", "end"), [("steps", 12), ("tokens", 12 * 48), ("time", None)])
def test_the_plot_has_each_runs_curves(against, end, trained):
    needs.module("matplotlib")
    runs, groups = compared(["runs", OLD / "train"], None, "steps", print)
    training, validation = draw(runs, groups, against).axes
    assert len(training.lines) == 7 and len({line.get_color() for line in validation.lines}) == 3
    assert all(len(line.get_xdata()) for line in training.lines)
    ends = {line.get_ydata()[-1]: line.get_xdata() for line in validation.lines[:6]}
    assert ends.keys() == {result.scores["loss"] for result in trained.values()}
    assert all(
        list(xs) == sorted(xs) and (end is None or (xs[0], xs[-1]) == (0, end))
        for xs in ends.values()
    )


def test_a_plot_is_saved_with_names_as_text():
    needs.module("matplotlib")
    Path("runs/0.1-0").rename(name := "runs/$\\bad{$")
    assert command("compare", name, "--plot=new/curves.SVG", "--against=time").exit_code == 0
    assert "$\\bad{$" in Path("new/curves.SVG").read_text()
    assert "not named as a picture" in refusal("compare", "--plot=notes.txt")
    assert "--plot" in refusal("compare", "--against=time")
