"""Let other programs use a model, through OpenAI's API."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from mlxgpt.api.notes import NotesGiven, opened
from mlxgpt.arguments import checked
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.loading import Name, loaded, require_bits, with_bits
from mlxgpt.messages import Caution, Notify, ignore, raise_warning
from mlxgpt.model.build import assemble, weights_of
from mlxgpt.model.lora import without_adapter
from mlxgpt.server import app
from mlxgpt.server.access import Access
from mlxgpt.web import listen


@checked
def serve(
    model: LanguageModel | Name = None,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    api_key: str | None = None,
    allow_origin: str | Sequence[str] = (),
    on_ready: Callable[[str], None] = ignore,
    note: Notify = warnings.warn,
    bits: int | None = None,
    notes: NotesGiven = None,
) -> None:
    """Answer OpenAI's API until Ctrl-C. `on_ready` is given the base URL."""
    origins = [allow_origin] if isinstance(allow_origin, str) else allow_origin or ()
    access = Access(host, api_key, origins)
    with suppress(KeyboardInterrupt), listen(host, port) as listener:
        index = opened(notes, only_cautions if note is warnings.warn else note)
        served = quantized(loaded(model, note, bits=bits), bits)
        app.run_server(served, listener, access, on_ready, index)


def only_cautions(text: str) -> None:
    if isinstance(text, Caution):
        raise_warning(text)


def quantized(model: LanguageModel, bits: int | None) -> LanguageModel:
    """The model as `load` gives it with these bits. The original is left as it is."""
    require_bits(bits)
    if bits in (None, model.config.bits):
        return model
    weights, adapter = without_adapter(weights_of(model.network))
    return replace(model, network=assemble(with_bits(model.config, bits), weights, adapter))
