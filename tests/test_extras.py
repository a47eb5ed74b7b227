"""A missing extra gives a command that installs it, however mlxgpt itself was installed."""

import json
import re
import shlex
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import exported
import pytest
from packaging.requirements import Requirement

import mlxgpt
from mlxgpt import extras
from mlxgpt.api.export import export
from mlxgpt.errors import MlxgptError
from mlxgpt.tokens.foreign import ForeignTokenizer

PROJECT = Path(__file__).resolve().parents[1]


def asked_of_pip(extra, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, extras.PACKAGES[extra].split()[0], None)
    with pytest.raises(mlxgpt.MlxgptError) as caught:
        if extra == "hub":
            mlxgpt.load("owner/name")
        else:
            export(exported.model("modern"), tmp_path / "out.gguf")
    words = shlex.split(str(caught.value).partition("un: ")[2])
    assert words[:4] == [sys.executable, "-m", "pip", "install"]
    return words[4:]


@pytest.mark.parametrize("extra", ["hub", "gguf"])
def test_a_clone_is_named(extra, tmp_path, monkeypatch):
    monkeypatch.setattr(extras, "BESIDE_THE_PACKAGE", PROJECT)
    assert asked_of_pip(extra, tmp_path, monkeypatch) == ["-e", f"{PROJECT}[{extra}]"]


@pytest.mark.parametrize("extra", ["hub", "gguf"])
def test_an_installed_copy_names_its_source_while_that_exists(extra, tmp_path, monkeypatch):
    source, record = tmp_path / "it's my 猫 $HOME", tmp_path / "site/mlxgpt-1.dist-info"
    for folder in (source / "mlxgpt", record):
        folder.mkdir(parents=True)
    (source / "pyproject.toml").touch()
    (record / "direct_url.json").write_text(json.dumps({"url": source.as_uri()}))
    monkeypatch.setattr(extras, "BESIDE_THE_PACKAGE", record.parent)
    monkeypatch.syspath_prepend(record.parent)
    assert asked_of_pip(extra, tmp_path, monkeypatch) == [f"{source}[{extra}]"]

    (source / "pyproject.toml").unlink()
    packages = asked_of_pip(extra, tmp_path, monkeypatch)
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text("utf-8"))["project"]
    needs = project["optional-dependencies"][extra]
    assert [re.sub(r">=[\d.]+,?", "", need) for need in needs] == packages


def test_the_documents_extra_is_named_in_full():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text("utf-8"))["project"]
    needs = map(Requirement, project["optional-dependencies"]["documents"])
    wanted = [need.name for need in needs if not need.marker or need.marker.evaluate()]
    assert extras.PACKAGES["documents"].split() == wanted


def test_tokenizers_is_held_below_the_version_with_another_interface(monkeypatch):
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    assert "tokenizers>=0.21,<1" in project["optional-dependencies"]["hub"]
    monkeypatch.setitem(sys.modules, "tokenizers", SimpleNamespace(__version__="1.0.1"))
    with pytest.raises(MlxgptError, match=r"below 1\.0, and 1\.0\.1 is installed\. Run: .*hub"):
        ForeignTokenizer({}, {})
