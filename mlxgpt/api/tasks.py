"""Score a model on a task that it is only told of, or shown a few examples of."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import cast

import numpy as np

from mlxgpt.api.overlap import warn_if_learned
from mlxgpt.api.replies import chats, greedy
from mlxgpt.arguments import checked
from mlxgpt.bounds import require
from mlxgpt.data.dataset import read_table
from mlxgpt.data.examples import Kind, Table
from mlxgpt.data.options import Reading
from mlxgpt.errors import MlxgptError
from mlxgpt.evaluation.held_out import accuracy_scores, choice_scores, loss_scores
from mlxgpt.evaluation.likelihood import IdTuple, Likelihood, likelihoods
from mlxgpt.evaluation.outcomes import Evaluation, Outcome, Report, about_baseline, report_of
from mlxgpt.evaluation.prompts import ChatPrompts, Prompts, TextPrompts, requests_for
from mlxgpt.evaluation.reading import is_split_folder, read_to_score, scored_spans, training_rows
from mlxgpt.evaluation.tasks import (
    PLACE,
    TASKS,
    Question,
    Wording,
    draw_shots,
    questions_in,
    runs_on,
)
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.loading import Name, loaded
from mlxgpt.messages import Notify, counted, ignore
from mlxgpt.tokens.foreign import prefix_of


@dataclass(frozen=True)
class Task:
    questions: Sequence[Question]
    shots: Sequence[Question] = ()
    wording: Wording = field(default_factory=Wording)
    chat_template: bool = True  # is used, by a model that has one

    @property
    def is_last_word(self) -> bool:
        return self.questions[0].row.kind is Kind.TEXT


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
    chat_template: bool = True,
    each: bool = False,
    baseline: LanguageModel | Name = None,
) -> Report:
    """`accuracy`, its `standard_error`, `correct`, `rows` and `shots`.

    A written answer is right if greedy decoding gives all of it, and there is a `perplexity` for
    each answer. Among choices, the right one has to be the likeliest; for `accuracy_norm`, the
    likeliest for its length. `each` and `baseline` are as in `evaluate`.
    """
    require("shots", shots, 0)
    require("limit", 1 if limit is None else limit, 1)
    model, wording = loaded(model, note), Wording(description, template)
    words = {str(label): word for label, word in (labels or {}).items()}
    reading = Reading(encoding, columns=columns)
    table = cast(Table, read_to_score([file], reading, TASKS, note))
    # All files give the labels, since one that is held out may lack some.
    every = questions_in(table, words)
    questions = [question for start, stop in scored_spans(table) for question in every[start:stop]]
    if shots_from is not None:
        wanted = replace(TASKS, own_split=is_split_folder([shots_from], reading))
        table = read_table([shots_from], reading, wanted, note)
    pool = questions_in(training_rows(table), words) if shots else []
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
    task, before = Task(unseen[:limit], solved, wording, chat_template), None
    warn_if_learned(model, Table([question.row for question in task.questions]), note)
    if baseline is not None:
        with about_baseline(note) as marked:
            before = score_task(loaded(baseline, marked), task, each, marked, progress)
    return report_of(score_task(model, task, each, note, progress), before, each) | {"shots": shots}


def score_task(
    model: LanguageModel,
    task: Task,
    write: bool,
    note: Notify,
    progress: Callable[[float], None] = ignore,
) -> Evaluation:
    """Without `write`, a written answer that is wrong is not generated."""
    if model.config.classes:
        note("A task does not use this model's label head. `mlxgpt classify` does.")
    prompts: Prompts
    # A last word continues a text. It is not a reply.
    if chats(model) and task.chat_template and not task.is_last_word:
        prompts = ChatPrompts(model.template, task.wording, task.shots)
    else:
        wording = replace(task.wording, prompt_end=model.framed(""))
        prompts = TextPrompts(model.tokenizer, wording, task.shots)
    prompt, answer = prompts.written(task.questions[0])
    note(f"The first prompt is {prompt!r}, and its answer is {answer!r}.")
    prefix, context = prefix_of(model.tokenizer), model.config.context
    requests = requests_for(prompts, task.questions, len(task.shots), prefix, context, note)
    found = likelihoods(model.gpt, requests, progress)
    if len(found) > len(task.questions):
        return score_choices(task.questions, found)
    return score_answers(model, task, requests, found, write)


def score_choices(questions: Sequence[Question], found: Sequence[Likelihood]) -> Evaluation:
    """`accuracy_norm` divides by a choice's characters, as lm-evaluation-harness's `acc_norm`."""
    chosen, normalised, outcomes, costs = [], [], [], (answer.nats for answer in found)
    for q in questions:
        nats = np.array(list(islice(costs, len(q.choices))))
        chosen.append(best := int(nats.argmin()))
        normalised.append(int((nats / list(map(len, q.choices))).argmin()) == q.right)
        outcomes.append(Outcome(q.row, q.text, q.answer, q.choices[best], best == q.right))
    # Where the choices differ from row to row, there are no labels to report on.
    alike = all(question.choices == questions[0].choices for question in questions)
    right = [question.right for question in questions]
    scores = choice_scores(chosen, right, questions[0].choices if alike else ())
    for name in ("accuracy", "standard_error"):
        scores[f"{name}_norm"] = accuracy_scores(normalised)[name]
    return Evaluation(scores, outcomes)


def score_answers(
    model: LanguageModel,
    task: Task,
    requests: Sequence[tuple[IdTuple, IdTuple]],
    found: Sequence[Likelihood],
    write: bool,
) -> Evaluation:
    questions, right = task.questions, [answer.greedy for answer in found]
    # A last word is scored as LAMBADA is, which does not look at what follows.
    if any(right) and not task.is_last_word:
        numbers, context = np.flatnonzero(right).tolist(), model.config.context
        answered = [((requests[n][0] + requests[n][1])[-context:], (0,)) for n in numbers]
        for n, after in zip(numbers, likelihoods(model.gpt, answered, ignore), strict=True):
            if after.likeliest < model.tokenizer.vocab_size:  # A table may have spare rows.
                following = model.tokenizer.token_bytes(after.likeliest).decode(errors="replace")
                right[n] = not runs_on(questions[n].answer, following)
    wrong = [n for n in range(len(right)) if write and not right[n]]
    written = dict(zip(wrong, greedy(model, [requests[n] for n in wrong]), strict=True))
    outcomes = [
        Outcome(q.row, q.text, q.answer.strip(), written.get(n, q.answer).strip(), right[n])
        for n, q in enumerate(questions)
    ]
    perplexity = loss_scores(sum(answer.nats for answer in found), len(found))["perplexity"]
    return Evaluation(accuracy_scores(right) | {"perplexity": perplexity}, outcomes)
