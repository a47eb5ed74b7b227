"""Make and compare runs that take a moment, here or in processes of their own."""

import ctypes
import json
import math
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import tiny
from click.testing import CliRunner

import mlxgpt
from mlxgpt.cli import main
from mlxgpt.records import digest_of
from mlxgpt.store.run import Run
from mlxgpt.trainer.events import Note, Stepped

TEXT = tiny.text(40)
PATIENCE = 300  # seconds; a first run has kernels to compile


@pytest.fixture(scope="module")
def unhurried(tmp_path_factory):
    """Work away from ./runs, and never save by the clock, which a busy machine would move."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("elsewhere"))
        patch.setattr("mlxgpt.trainer.clock.SHORTEST_UNSAVED", math.inf)
        yield


def write_text(folder, text=TEXT):
    path = folder / "text.txt"
    path.write_text(text)
    return path


def command(*arguments, **how):
    """Run `mlxgpt` in this process. An exception that would be a traceback fails the test."""
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **how)


def report(*arguments, **how):
    result = command(*arguments, "--json", **how)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout) | {"notes": result.stderr}


def refusal(*arguments, **how):
    result = command(*arguments, **how)
    assert result.exit_code == 1 and "Error: " in result.stderr, result.output
    return result.stderr.rpartition("Error: ")[2]


def process(*arguments, program=("-m", "mlxgpt"), **how):
    pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    return subprocess.Popen([sys.executable, *program, *map(str, arguments)], **pipes | how)


def wait_for(running, words):
    """Read a process's notes up to the line with these words."""
    seen = ""
    while words not in seen:
        line = running.stderr.readline()
        assert line, seen
        seen += line


class Listener(list):
    """Keeps a run's events, and presses Ctrl-C when told of step `stop_at`."""

    def __init__(self, stop_at=None):
        self.stop_at = stop_at

    def __call__(self, event):
        self.append(event)
        if isinstance(event, Stepped) and event.step == self.stop_at:
            os.kill(os.getpid(), signal.SIGINT)

    @property
    def notes(self):
        return "\n".join(event.text for event in self if isinstance(event, Note))

    @property
    def losses(self):
        return {event.step: event.train_loss for event in self if isinstance(event, Stepped)}


def train(text, out, **options):
    return mlxgpt.train(text, out=out, **tiny.OPTIONS | options)


def steps_saved(folder):
    return [int(path.name.removeprefix("step-")) for path in Run(folder).checkpoints()]


def final_bits(folder):
    """The newest checkpoint's name, weights and optimiser state."""
    assert os.environ.get("MLXGPT_DEVICE") == "cpu", "only a CPU repeats its bits: use on_cpu"
    newest = Run(folder).checkpoints()[0]
    return newest.name, [path.read_bytes() for path in sorted(newest.glob("*.safetensors"))]


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def copy(run, folder):
    return shutil.copytree(run, folder / "copy")


def as_a_user():
    """For `preexec_fn`: give up root's power to ignore permissions, where the tests run as root."""
    if os.geteuid() == 0:
        drop, override, read_search = 24, 1, 2  # from Linux's prctl.h and capability.h
        for capability in (override, read_search):
            ctypes.CDLL(None).prctl(drop, capability, 0, 0, 0)


def ended(*arguments, **how):
    """Run `mlxgpt` in a process of its own, which must not end in a traceback."""
    running = process(*arguments, **how)
    out, errors = running.communicate(timeout=PATIENCE)
    assert "Traceback" not in errors, errors
    return SimpleNamespace(status=running.returncode, out=out, errors=errors)


@contextmanager
def forged(path):
    """Edit a record and give it a checksum that fits, as only someone who means to would."""
    record = json.loads(path.read_text())
    del record["sha256"]
    yield record
    path.write_text(json.dumps(record | {"sha256": digest_of(record)}))
