"""Score a model on a task that it is only told of, or shown a few examples of."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from mlxgpt.arguments import checked
from mlxgpt.config import require
from mlxgpt.errors import MlxgptError
from mlxgpt.evaluation.held_out import accuracy_scores, choice_scores, loss_scores
from mlxgpt.evaluation.likelihood import IdTuple, likelihoods
from mlxgpt.evaluation.tasks import PLACE, Question, Wording, draw_shots, questions_in, read_task
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.loading import Name, loaded
from mlxgpt.messages import Caution, Notify, counted, ignore
from mlxgpt.tokens.foreign import continuing, opening_ids


@checked
def evaluate_task(
    model: LanguageModel | Name,
    file: str | Path,
    *,
    shots: int = 0,
    shots_from: str | Path | None = None,
    description: str = "",
    template: str = PLACE,
    labels: Mapping[str, str] | None = None,
    limit: int | None = None,
    seed: int = 0,
    encoding: str = "utf-8",
    note: Notify = ignore,
    progress: Callable[[float], None] = ignore,
    columns: str = "",
) -> dict[str, float]:
    """`accuracy`, its `standard_error`, `correct`, `rows` and `shots`.

    A written answer is right if greedy decoding gives all of it, and there is a `perplexity` for
    each answer. Among choices, the right one has to be the likeliest.
    """
    require("shots", shots, 0)
    require("limit", 1 if limit is None else limit, 1)
    model = loaded(model, note)
    wording = Wording(description, template, model.framed(""))
    words = {str(label): word for label, word in (labels or {}).items()}

    def read(path: str | Path) -> list[Question]:
        return questions_in(read_task(path, encoding, note, columns), words)

    questions = read(file)
    pool = questions if shots_from is None else read(shots_from)
    solved = draw_shots(pool, shots, seed)
    shown = {(question.text, question.answer) for question in solved}
    unseen = [question for question in questions if (question.text, question.answer) not in shown]
    if len(solved) < shots or not unseen:
        raise MlxgptError(
            f"{counted(len(pool), 'row')} cannot spare {counted(shots, 'shot')}. Lower --shots, "
            "or take them from a larger file with --shots-from."
        )
    if given_away := len(questions) - len(unseen):
        note(f"Leaving out {counted(given_away, 'row')} shown among the shots.")
    if model.config.classes:
        note("A task does not use this model's label head. `mlxgpt classify` does.")
    questions, opening = unseen[:limit], wording.opening(solved)
    first = wording.ask(questions[0], questions[0].answer)
    note(f"The first prompt is {opening + first[0]!r}, and its answer is {first[1]!r}.")
    requests = requests_for(model, questions, opening, wording, note)
    return scores_of(model, questions, requests, progress) | {"shots": shots}


def requests_for(
    model: LanguageModel,
    questions: Sequence[Question],
    opening: str,
    wording: Wording,
    note: Notify,
) -> list[tuple[IdTuple, IdTuple]]:
    """The ids of a prompt and an answer, for every choice of every question."""
    tokenizer, context = model.tokenizer, model.config.context
    encode, first = continuing(tokenizer).encode, partial(opening_ids, tokenizer)
    requests, long = [], 0
    for question in questions:
        asked = [wording.ask(question, choice) for choice in question.choices]
        pairs = [(first(opening + prompt), encode(answer)) for prompt, answer in asked]
        # The same for all choices, so that each is judged on the same evidence.
        room = context + 1 - max(len(answer) for _, answer in pairs)
        if room < 1:
            raise question.row.error(
                f"an answer is longer than the model's context of {context:,} tokens. Shorten it."
            )
        long += len(pairs[0][0]) > room
        requests += [(tuple(prompt[-room:]), tuple(answer)) for prompt, answer in pairs]
    if long:
        note(
            Caution(
                f"Cut the start off {counted(long, 'prompt')}, to fit a context of {context:,}."
            )
        )
    return requests


def scores_of(
    model: LanguageModel,
    questions: Sequence[Question],
    requests: Sequence[tuple[IdTuple, IdTuple]],
    progress: Callable[[float], None],
) -> dict[str, float]:
    found = likelihoods(model.gpt, requests, progress)
    if len(found) == len(questions):
        nats = sum(answer.nats for answer in found)
        perplexity = loss_scores(nats, len(found))["perplexity"]
        return accuracy_scores([answer.greedy for answer in found]) | {"perplexity": perplexity}
    chosen, costs = [], (answer.nats for answer in found)
    for question in questions:
        choices = list(islice(costs, len(question.choices)))
        chosen.append(choices.index(min(choices)))
    # Where the choices differ from row to row, they are no labels to report on.
    alike = all(question.choices == questions[0].choices for question in questions)
    right = [question.right for question in questions]
    return choice_scores(chosen, right, questions[0].choices if alike else ())
