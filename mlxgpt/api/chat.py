"""Talk to a model."""

from mlxgpt.api.notes import NotesGiven, opened
from mlxgpt.arguments import checked
from mlxgpt.generation.chat import Chat
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.loading import Name, loaded
from mlxgpt.messages import Notify, ignore
from mlxgpt.retrieval.chat import ChatWithNotes


@checked
def chat(
    model: LanguageModel | Name = None,
    *,
    system: str | None = None,
    notes: NotesGiven = None,
    note: Notify = ignore,
) -> Chat:
    """Begin a conversation, perhaps about `notes`. `note` is told when old turns are dropped."""
    index, model = opened(notes, note), loaded(model, note)
    return ChatWithNotes(model, index, system, note) if index else Chat(model, system, note)
