"""Learn to answer from retrieved passages, or to say that they hold no answer, as RAFT does."""

from dataclasses import replace
from typing import Any

from mlxgpt.data.cells import as_json
from mlxgpt.data.conversations import Message
from mlxgpt.data.dataset import Dataset
from mlxgpt.data.examples import Kind, Row, Table
from mlxgpt.data.notes import for_notes
from mlxgpt.errors import MlxgptError
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.jobs.chat import chat_job
from mlxgpt.jobs.finetune_settings import FinetuneSettings
from mlxgpt.loading import Name, load_details, load_tokenizer
from mlxgpt.messages import Caution, Notify, counted, first_few, ignore
from mlxgpt.retrieval.notes import IndexedNotes
from mlxgpt.retrieval.prompt import FOR_A_READER, SAYS_NOT_IN_NOTES, system_messages
from mlxgpt.retrieval.questions import reader_turns
from mlxgpt.tokens.chat_template import CHATML, CHATML_TOKENS, ChatTemplate
from mlxgpt.tokens.foreign import with_specials
from mlxgpt.trainer.job import Job, Setup

HELD_OUT_ROWS = 96  # at most, evenly spread, are scored while training. `mlxgpt eval` scores all.


def with_passages(
    data: Dataset, settings: FinetuneSettings, model: LanguageModel | Name, note: Notify
) -> Dataset:
    """Questions about notes become a reader's rows. Any other data stays as it is."""
    if not (isinstance(data, Table) and data.kind is Kind.QUESTION):
        return data
    notes = IndexedNotes(settings.source.notes, for_notes(settings.source), note, ignore)
    notes.require_apart_from(file.name for file in data.files)
    if isinstance(model, LanguageModel):
        source, tokenizer = model.details.chat_template, model.tokenizer
    else:
        source = load_details(model, note=ignore).chat_template
        tokenizer = load_tokenizer(model, note=ignore)
    tokenizer = tokenizer if source else with_specials(tokenizer, CHATML_TOKENS)
    return reader_rows(
        data, notes, ChatTemplate(source or CHATML, tokenizer), settings.context, note
    )


def reader_rows(
    questions: Table, notes: IndexedNotes, template: ChatTemplate, context: int, note: Notify
) -> Table:
    """A conversation for each question. A run stores these, so it no longer needs the notes."""
    system, encode = system_messages(template, FOR_A_READER), template.tokenizer.encode
    blank = [{"role": role, "content": "."} for role in ("user", "assistant")]
    framing = len(template.encode([*system, *blank])) - len(blank)

    def length_of(turns: list[Message]) -> int:
        return framing + sum(len(encode(turn["content"])) for turn in turns)

    note(f"Finding passages for {counted(len(questions), 'question')}.")
    table, lost, withheld = Table([], [], questions.log), [], 0
    for file in questions.files:
        rows = []
        for row in questions.rows_in([questions.span(file.items)]):
            if turns := reader_turns(row, notes, FOR_A_READER, length_of, context):
                rows.append(Row(row.file, row.line, {"messages": as_json([*system, *turns])}))
                withheld += bool(SAYS_NOT_IN_NOTES.search(turns[-1]["content"]))
            else:
                lost.append(row.name)
        if rows:
            table.add(file.name, file.role, rows)
    if not any(file.role == "train" for file in table.files):
        raise MlxgptError(
            "The notes have no passage for any of these questions. Give --notes the files that "
            "they are about, and check any `file`, `line` and `page` columns."
        )
    if lost:
        which = f"{counted(len(lost), 'question')} ({first_few(lost)})"
        note(Caution(f"Left out {which} for which the notes have no passage."))
    note(f"For {withheld:,} of {len(table):,}, the answer to learn is that it is not in the notes.")
    return table


def reader_job(
    setup: Setup[Any], model: LanguageModel, train: list[Row], held_out: list[Row]
) -> Job:
    # A run that is resumed keeps the prompt that its rows were made with.
    prompt = model.details.notes_prompt if setup.run.checkpoints() else FOR_A_READER
    job = chat_job(setup, model, train, held_out[:: len(held_out) // HELD_OUT_ROWS + 1])
    return replace(job, model=replace(model, details=replace(model.details, notes_prompt=prompt)))
