"""A row of prompts as the model is asked it, for reinforcement learning."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from mlxgpt.config import SampleConfig
from mlxgpt.data.examples import Row
from mlxgpt.errors import MlxgptError
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.generation.reply import ChatPrompt
from mlxgpt.generation.text_request import TextRequest
from tokenizer import Tokenizer


@dataclass(frozen=True)
class Prompt:
    row: Row
    ids: list[int]
    tokenizer: Tokenizer
    config: SampleConfig
    ends: Sequence[int]
    content_of: Callable[[str], str]  # from all that the model wrote to its reply, less thinking
    continues: bool  # The reply continues the prompt's text, and is not a turn of its own.

    @property
    def text(self) -> str:
        """What the user said last."""
        return str(self.row.messages[-1]["content"])

    def request(self, seed: int, temperature: float) -> TextRequest:
        config = replace(self.config, seed=seed, temperature=temperature)
        return TextRequest(self.ids, self.tokenizer, config, self.ends, top=0, keep_end=True)


def prompt_for(model: LanguageModel, row: Row, max_tokens: int, one_line: bool) -> Prompt:
    """With `one_line`, a model that never learned to end a reply is stopped at a line end."""
    chats = model.details.chat_template is not None and model.details.prompt_end is None
    continues = not chats and model.details.prompt_end is None
    content_of: Callable[[str], str] = str
    try:
        if chats:
            turn = ChatPrompt(model, row.messages, row.tools)
            ids, content_of = turn.ids, lambda text: turn.parser().feed(text, last=True).content
        else:
            ids = model.prompt_ids("\n".join(message["content"] for message in row.messages))
    except MlxgptError as error:
        raise row.error(str(error)) from error
    if (room := model.context - len(ids)) < 1:
        raise row.error(
            f"this prompt has {len(ids):,} tokens, which leaves no room for a reply in a context "
            f"of {model.context:,}. Shorten it, or remove the row."
        )
    stop = ("\n",) if one_line and continues else ()
    ends = model.reply_ends if chats else model.details.stop or ()
    config = SampleConfig(min(max_tokens, room), stop=stop)
    return Prompt(row, ids, model.tokenizer, config, ends, content_of, continues)
