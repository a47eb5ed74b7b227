"""Ask a model why it said something. Each gives what `mlxgpt inspect --json` prints."""

from mlxgpt.arguments import checked
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.loading import Name, find_checkpoints, run_of
from mlxgpt.messages import Notify, ignore
from mlxgpt.records import Json
from mlxgpt.store.run import Run
from mlxgpt.tools.attribution import Words, heads_report, patch_report
from mlxgpt.tools.inspection import Inspection
from mlxgpt.tools.provenance import source_report


@checked
def inspect_heads(
    model: LanguageModel | Name,
    prompt: str,
    *,
    expect: str | None = None,
    rather_than: str | None = None,
    exact: bool = False,
    note: Notify = ignore,
) -> Json:
    """What each attention head does for the next word to be `expect` and not `rather_than`."""
    return heads_report(Inspection(model, note), prompt, Words(expect, rather_than, exact))


@checked
def inspect_patch(
    model: LanguageModel | Name,
    first: str,
    second: str,
    *,
    expect: str | None = None,
    rather_than: str | None = None,
    exact: bool = False,
    note: Notify = ignore,
) -> Json:
    """By layer and position, how much of the first prompt's choice one of its vectors carries."""
    return patch_report(Inspection(model, note), [first, second], Words(expect, rather_than, exact))


@checked
def inspect_source(
    model: LanguageModel | Name, text: str, *, top: int = 5, note: Notify = ignore
) -> Json:
    """The longest passages of the text that occur in what the model's run trained on."""
    if isinstance(model, LanguageModel):
        return source_report(run_of(model), text, top, note)
    runs = (Run(folder.resolve().parent.parent) for folder in find_checkpoints(model))
    return source_report(next((run for run in runs if run.exists()), None), text, top, note)
