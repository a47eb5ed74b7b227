"""What a run prints as it goes."""

import sys
from dataclasses import fields

import needs
import pytest
from small_runs import ended

from mlxgpt.api.progress import with_bar
from mlxgpt.cli.progress import Display, summary
from mlxgpt.trainer.events import Evaluated, Note, Stepped, TrainResult

LAST_STEP = Stepped(4, 1.5, 1.0, 900, 0.1)


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    return lambda: monkeypatch.setattr(sys.stderr, "isatty", lambda: True)


def test_scores_on_a_sample_give_way_to_full_evaluations(capsys):
    with Display() as display:
        for step, sampled in enumerate([False, True, True, False, True, False]):
            display(Evaluated(step, {"loss": 6 - step}, sampled))
    assert capsys.readouterr().err.splitlines() == [
        "step 0: held-out loss 6.0000",
        "step 1: held-out loss 5.0000, on a sample",
        "step 2: held-out loss 4.0000, on a sample",
        "step 3: held-out loss 3.0000",
        "step 5: held-out loss 1.0000",
    ]


def test_a_terminal_gets_a_bar_under_its_notes(capsys, terminal):
    terminal()
    with Display() as display:
        display(Note("[bold]as typed"))
        display(LAST_STEP)
    before, _, after = capsys.readouterr().err.partition("[bold]as typed\n")
    assert before and "━" * 20 in after and "step 4, loss 1.500, 900 tokens/s" in after


def test_pythons_bar_passes_events_on_and_leaves_piped_output_alone(capsys, terminal):
    terminal()
    with with_bar(print, True) as listener:
        listener(LAST_STEP)
    out, drawn = capsys.readouterr()
    assert out == f"{LAST_STEP}\n" and "━" * 20 in drawn and "step 4, loss 1.500" in drawn


def test_a_notebook_gets_one_bar_that_is_redrawn_without_widgets():
    client, notebooks = needs.module("nbclient").NotebookClient, needs.module("nbformat.v4")
    needs.module("ipykernel")
    cell = notebooks.new_code_cell(f"""
from mlxgpt.api.progress import with_bar
from mlxgpt.trainer.events import Evaluated, Stepped
with with_bar(lambda event: None, True) as listener:
    listener({LAST_STEP})
    listener(Evaluated(4, dict(loss=2.0)))
""")
    client(notebooks.new_notebook(cells=[cell])).execute()
    (output,) = cell.outputs
    assert "step 4, loss 1.500; held out 2.000" in output.data["text/html"]


def test_rich_is_not_imported_until_there_is_a_bar():
    script = "import sys, mlxgpt.cli.progress; sys.exit('rich' in sys.modules)"
    assert ended(program=("-c", script)).status == 0


@pytest.mark.parametrize("ours", [2.0, 3.0])
def test_xz_is_a_baseline_whichever_is_ahead(ours):
    scores = {"loss": 1.0, "bits_per_byte": ours, "xz_bits_per_byte": 2.5}
    zeros = {field.name: 0 for field in fields(TrainResult)}
    assert summary(TrainResult(**zeros | {"scores": scores}))[-3:-1] == [
        f"Held out: loss 1.0000, {ours:.3f} bits per byte.",
        "Baseline: xz needs 2.500 bits per byte once it has read the training text.",
    ]
