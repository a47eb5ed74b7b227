"""Models by name, through the hub's own client, from a stand-in for the hub on loopback."""

import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import exported
import needs
import numpy as np
import pytest
import tiny
from small_runs import refusal

import mlxgpt
from mlxgpt.loading import load_config, load_tokenizer
from mlxgpt.tokens.chat_template import CHATML

NAME, COMMIT, IDS = "owner/name", "a" * 40, [3, 299, 280, 41]
HOME = Path("cache/models--owner--name")
SNAPSHOT = HOME / "snapshots" / COMMIT
CHAT_FILES = ["tokenizer_config.json", "chat_template.jinja", "generation_config.json"]


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """It serves ./saved as owner/name, counts the requests, and lists the files that it sends."""
    constants = needs.module("huggingface_hub.constants")
    hub = SimpleNamespace(requests=0, sent=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            hub.requests += 1
            path, body, missing = self.path.partition("?")[0], b"", False
            if "/tree/" in path:
                files = [
                    dict(type="file", path=file.name, size=file.stat().st_size, oid=file.name)
                    for file in Path("saved").iterdir()
                ]
                body = json.dumps(files).encode()
            elif path.startswith("/api/"):
                body = json.dumps({"id": NAME, "sha": COMMIT}).encode()
            elif (file := Path("saved", Path(path).name)).is_file():
                body = file.read_bytes()
                if self.command == "GET":
                    hub.sent.append(file.name)
            else:
                missing = True
            self.send_response(404 if missing else 200)
            if missing:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

        def log_message(self, *arguments):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    settings = {
        "ENDPOINT": address,
        "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.chdir(tmp_path)
    hub.go_offline = lambda: monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    yield hub
    server.shutdown()
    server.server_close()


def saved(family="gpt2"):
    mlxgpt.export(model := exported.model(family), "saved")
    return model


def saved_to_chat():
    saved()
    Path("saved/chat_template.jinja").write_text(CHATML)
    Path("saved/generation_config.json").write_text('{"eos_token_id": 7}')


def test_the_hub_is_asked_only_for_what_is_needed_and_only_once(hub, capfd):
    model = saved()
    Path("saved/pytorch_model.bin").touch()
    assert (load_config(NAME), load_tokenizer(NAME)) == (model.config, model.tokenizer)
    assert sorted(hub.sent) == ["config.json", "tokenizer.json", "tokenizer_config.json"]
    mlxgpt.load(NAME)
    assert hub.sent[3:] == ["model.safetensors"]
    hub.requests = 0
    np.testing.assert_array_equal(mlxgpt.load(NAME).logits(IDS), model.logits(IDS))
    assert hub.requests == 0
    assert "Fetching" not in capfd.readouterr().err  # Here, standard error is no terminal.
    assert not needs.module("huggingface_hub.utils").are_progress_bars_disabled()


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize("file", CHAT_FILES)
def test_a_file_that_the_cache_lacks_is_fetched(file, listed):
    saved_to_chat()
    whole = mlxgpt.load(NAME)
    assert (whole.details.chat_template, whole.details.stop) == (CHATML, (7,))
    (SNAPSHOT / file).unlink()
    if not listed:  # as when another program has fetched single files
        shutil.rmtree(HOME / "trees")
    assert mlxgpt.load(NAME).details == whole.details
    assert (SNAPSHOT / file).is_file()


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize("file", CHAT_FILES)
def test_offline_a_file_that_the_cache_lacks_is_named(hub, file, listed):
    saved_to_chat()
    mlxgpt.load(NAME)
    hub.go_offline()
    assert mlxgpt.load(NAME).details.chat_template == CHATML
    (SNAPSHOT / file).unlink()
    if not listed:
        shutil.rmtree(HOME / "trees")
    assert file in refusal("info", "--model", NAME)


def test_what_transformers_has_cached_opens_offline(hub):
    transformers, model = needs.module("transformers"), saved()
    transformers.AutoTokenizer.from_pretrained(NAME)
    transformers.AutoModelForCausalLM.from_pretrained(NAME)
    hub.go_offline()
    np.testing.assert_array_equal(mlxgpt.load(NAME).logits(IDS), model.logits(IDS))


@pytest.mark.parametrize(
    "change", [{"model_type": "gemma"}, {"vocab_size": 290}, {"rope_scaling": {"type": "yarn"}}]
)
def test_a_model_is_refused_before_its_weights_are_fetched(hub, change):
    saved("llama")
    exported.edit(Path("saved/config.json"), change)
    with pytest.raises(mlxgpt.MlxgptError, match=next(iter(change))):
        mlxgpt.load(NAME)
    assert "config.json" in hub.sent and "model.safetensors" not in hub.sent


def test_messages_name_a_hub_model_as_it_was_typed():
    saved()
    model = mlxgpt.load(NAME)
    with pytest.raises(mlxgpt.MlxgptError, match=r"^owner/name has not learned any labels"):
        mlxgpt.classify(model, "a text")
    (model.source / "model.safetensors").write_bytes(b"torn")
    assert refusal("sample", "--model", NAME).startswith("owner/name/model.safetensors is damaged")
    (model.source / "config.json").write_text("[")
    assert refusal("sample", "--model", NAME).startswith("owner/name/config.json is not valid JSON")


def test_a_hub_out_of_reach_is_not_the_only_cause_given(hub):
    hub.go_offline()
    message = refusal("sample", "--model", "exprots/mine")
    assert message.startswith("There is no folder exprots/mine, and no model")


def test_an_adapter_opens_the_revision_of_its_base_that_it_was_trained_on(hub):
    saved("llama")
    Path("text.txt").write_text(tiny.text(40))
    run = mlxgpt.finetune(NAME, "text.txt", lora=2, steps=2, context=12).run
    before = mlxgpt.load(run)
    assert (before.base.name, before.base.revision) == (NAME, COMMIT)
    (HOME / "refs/main").write_text("a newer commit")
    hub.requests = 0
    np.testing.assert_array_equal(mlxgpt.load(run).logits(IDS), before.logits(IDS))
    settings = json.loads((mlxgpt.export(run, "out", "peft") / "adapter_config.json").read_text())
    assert (settings["base_model_name_or_path"], settings["revision"]) == (NAME, COMMIT)
    assert hub.requests == 0 and not Path("out/base").exists()
