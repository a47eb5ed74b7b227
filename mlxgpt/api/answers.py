"""Score a model's answers to questions about notes, and tell the search's faults from its own."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean

from mlxgpt.api.overlap import warn_if_asked_before
from mlxgpt.bounds import require
from mlxgpt.config import REPLY_TOKENS, SampleConfig
from mlxgpt.data.examples import Row, Table
from mlxgpt.data.notes import QUESTIONS, for_questions
from mlxgpt.data.options import Reading
from mlxgpt.errors import MlxgptError
from mlxgpt.evaluation.answers import f1_of, is_exact
from mlxgpt.evaluation.held_out import accuracy_scores
from mlxgpt.evaluation.outcomes import Evaluation, Outcome, Report, about_baseline, report_of
from mlxgpt.evaluation.reading import read_to_score, scored_rows
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.generation.reply import ReplyParser
from mlxgpt.generation.text_request import TextRequest
from mlxgpt.messages import Notify
from mlxgpt.retrieval.chat import PromptWithNotes
from mlxgpt.retrieval.notes import IndexedNotes
from mlxgpt.retrieval.prompt import SAYS_NOT_IN_NOTES
from mlxgpt.retrieval.questions import holds, is_answerable, is_its_passage
from mlxgpt.retrieval.turn import Turn

SPARE_TOKENS = 64  # An answer is cut off when it is so much longer than the expected one.


def read_questions(
    files: Sequence[str | Path], reading: Reading, limit: int | None, note: Notify
) -> list[Row]:
    require("limit", 1 if limit is None else limit, 1)
    if not files:
        raise MlxgptError("Name a table of questions about the notes, with their answers.")
    table = read_to_score(files, for_questions(reading), QUESTIONS, note)
    assert isinstance(table, Table)
    return scored_rows(table).rows[:limit]


def answer_report(
    model: LanguageModel,
    baseline: LanguageModel | None,
    rows: Sequence[Row],
    notes: IndexedNotes,
    each: bool,
    note: Notify,
    progress: Callable[[float], None],
) -> Report:
    notes.require_apart_from({row.file for row in rows})
    warn_if_asked_before(model, rows, note)
    with about_baseline(note):
        before = score_answers(baseline, rows, notes, progress)[0] if baseline else None
    evaluation, turns = score_answers(model, rows, notes, progress)
    report = report_of(evaluation, before, each)
    for example, outcome, turn in zip(
        report.get("examples", ()), evaluation.outcomes, turns, strict=False
    ):
        example["f1"], example["sources"] = f1_for(outcome), turn.evidence.sources
        example["failed"] = None if outcome.right else what_failed(outcome.row, turn)
    return report


def score_answers(
    model: LanguageModel,
    rows: Sequence[Row],
    notes: IndexedNotes,
    progress: Callable[[float], None],
) -> tuple[Evaluation, list[Turn]]:
    """Each question is put as `chat` would put it."""
    turns, requests = list[Turn](), dict[int, TextRequest]()
    parsers = dict[int, ReplyParser]()
    for number, row in enumerate(rows):
        prompt = PromptWithNotes(notes, model, [{"role": "user", "content": row["question"]}])
        turns.append(prompt.turn)
        if not prompt.refusal:
            thinks = prompt.default_max_tokens > REPLY_TOKENS
            most = len(model.tokenizer.encode(row["answer"])) + SPARE_TOKENS
            config = SampleConfig(prompt.default_max_tokens if thinks else most, temperature=0)
            requests[number], parsers[number] = prompt.request(config), prompt.parser()
    for done, _ in enumerate(model.engine().run(requests.values()), 1):
        progress(done / len(requests))
    replies = [
        turn.refusal or parsers[number].feed(requests[number].text, last=True).content.strip()
        for number, turn in enumerate(turns)
    ]
    outcomes = [
        Outcome(row, row["question"], row["answer"], got, is_right(row, got))
        for row, got in zip(rows, replies, strict=True)
    ]
    scores = accuracy_scores([outcome.right for outcome in outcomes]) | {
        "f1": fmean(map(f1_for, outcomes)),
        "exact_match": fmean(map(is_exactly_right, outcomes)),
        "not_in_notes": fmean(bool(SAYS_NOT_IN_NOTES.search(got)) for got in replies),
    }
    if found := [
        was_found(*pair) for pair in zip(rows, turns, strict=True) if is_answerable(pair[0])
    ]:
        scores["recall"] = fmean(found)
    return Evaluation(scores, outcomes), turns


def is_right(row: Row, got: str) -> bool:
    """A sentence that has the expected answer in it will do."""
    if SAYS_NOT_IN_NOTES.search(got) or not is_answerable(row):
        return bool(SAYS_NOT_IN_NOTES.search(got)) and not is_answerable(row)
    return is_exact(got, row["answer"]) or holds(got, row["answer"])


def f1_for(outcome: Outcome) -> float:
    """To say that there is no answer is either right or wrong, whatever words it shares."""
    if any(map(SAYS_NOT_IN_NOTES.search, (outcome.got, outcome.expected))):
        return float(outcome.right)
    return f1_of(outcome.got, outcome.expected)


def is_exactly_right(outcome: Outcome) -> bool:
    return outcome.right and (
        not is_answerable(outcome.row) or is_exact(outcome.got, outcome.expected)
    )


def was_found(row: Row, turn: Turn) -> bool:
    return any(is_its_passage(row, hit.passage) for hit in turn.evidence.hits)


def what_failed(row: Row, turn: Turn) -> str:
    """The "reader", if it was given what it needed, or else the "search"."""
    if not is_answerable(row):
        return "reader"
    hits, answer = turn.evidence.hits, row["answer"]
    own = [rank for rank, hit in enumerate(hits) if is_its_passage(row, hit.passage)]
    given = " ".join(f"{s.heading} {s.text}" for s in sorted(turn.sentences) if s.hit in own)
    is_quoted = any(holds(hits[rank].passage.text, answer) for rank in own)
    return (
        "reader" if given and not turn.refusal and holds(given, answer) >= is_quoted else "search"
    )
