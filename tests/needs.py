"""Skip a test that lacks an outside tool, and say why. With MLXGPT_TEST_ALL set, fail instead."""

import importlib
import importlib.util
import os
import shutil

import pytest


def skip(reason):
    if os.environ.get("MLXGPT_TEST_ALL"):
        pytest.fail(reason)
    pytest.skip(reason)


def module(name):
    if importlib.util.find_spec(name.partition(".")[0]) is None:
        skip(f"needs the Python package {name}: pip install -e '.[dev]'")
    return importlib.import_module(name)


def older_tokenizers():
    """From 1.0 it has no trainers, and other classes. transformers needs an earlier one too."""
    if not (library := module("tokenizers")).__version__.startswith("0."):
        skip("needs tokenizers below 1.0: pip install -e '.[dev]'")
    return library


def program(name):
    return shutil.which(name) or skip(f"needs {name} on the PATH")


def network():
    """Packages and models are downloaded only on request, so that plain runs stay offline."""
    if not os.environ.get("MLXGPT_TEST_ALL"):
        skip("downloads packages or a published model: set MLXGPT_TEST_ALL=1")


def hub():
    network()
    return module("huggingface_hub")
