"""Talk to a model."""

from mlxgpt.arguments import checked
from mlxgpt.generation.chat import Chat
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.loading import Name, loaded
from mlxgpt.messages import Notify, ignore


@checked
def chat(
    model: LanguageModel | Name = None, *, system: str | None = None, note: Notify = ignore
) -> Chat:
    """Begin a conversation. `note` is told when old turns are dropped."""
    return Chat(loaded(model, note), system, note)
