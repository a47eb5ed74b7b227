"""A missing extra gives a command that installs it, however mlxgpt itself was installed."""

import json
import shlex
import sys
import tomllib
from pathlib import Path

import exported
import pytest
from packaging.requirements import Requirement

import mlxgpt
from mlxgpt import extras
from mlxgpt.api.export import export

PROJECT = Path(__file__).resolve().parents[1]


def asked_of_pip(extra, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, {"hub": "huggingface_hub"}.get(extra, extra), None)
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
    assert asked_of_pip(extra, tmp_path, monkeypatch) == extras.PACKAGES[extra].split()


@pytest.mark.parametrize("extra", extras.PACKAGES)
def test_without_the_source_pip_is_asked_for_the_packages_of_the_extra(extra, monkeypatch):
    monkeypatch.setattr(extras, "is_project", lambda folder: False)
    asked = map(Requirement, shlex.split(extras.install_line(extra))[4:])
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text("utf-8"))["project"]
    needs = map(Requirement, project["optional-dependencies"][extra])
    wanted = {need.name for need in needs if not need.marker or need.marker.evaluate()}
    assert {package.name for package in asked} == wanted
