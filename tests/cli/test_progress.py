"""What a run prints as it goes."""

from mlxgpt.cli.progress import Display
from mlxgpt.trainer.events import Evaluated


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
