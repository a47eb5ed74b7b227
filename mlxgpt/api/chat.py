"""Talk to a model, or let other programs."""

import warnings
from collections.abc import Callable
from dataclasses import replace

from mlxgpt.arguments import checked
from mlxgpt.extras import needing
from mlxgpt.generation.chat import Chat
from mlxgpt.generation.language_model import LanguageModel
from mlxgpt.loading import Name, loaded, require_bits, with_bits
from mlxgpt.messages import Notify, ignore
from mlxgpt.model.build import assemble, weights_of
from mlxgpt.model.lora import without_adapter
from mlxgpt.server.address import listen


@checked
def chat(
    model: LanguageModel | Name = None, *, system: str | None = None, note: Notify = ignore
) -> Chat:
    """Begin a conversation. `note` is told when old turns are dropped."""
    return Chat(loaded(model, note), system, note)


@checked
def serve(
    model: LanguageModel | Name = None,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    api_key: str | None = None,
    on_ready: Callable[[str], None] = ignore,
    note: Notify = warnings.warn,
    bits: int | None = None,
) -> None:
    """Answer OpenAI's API until Ctrl-C. `on_ready` is given the base URL."""
    for package in ("starlette", "uvicorn"):
        needing(package, "serve", "Serving")
    from mlxgpt.server.app import run_server

    with listen(host, port, api_key) as address:
        run_server(quantized(loaded(model, note, bits=bits), bits), address, on_ready)


def quantized(model: LanguageModel, bits: int | None) -> LanguageModel:
    """The model as `load` gives it with these bits. The original is left as it is."""
    require_bits(bits)
    if bits in (None, model.config.bits):
        return model
    weights, adapter = without_adapter(weights_of(model.network))
    return replace(model, network=assemble(with_bits(model.config, bits), weights, adapter))
