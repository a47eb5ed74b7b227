"""Run transformers and llama.cpp, to compare with."""

import json
import os
import subprocess
from itertools import takewhile

import mlx.core as mx
import needs
import numpy as np

from mlxgpt.config import SampleConfig
from mlxgpt.generation.engine import generate

# Left to itself, llama.cpp keeps keys and values in float16, which can turn a near tie.
FLOAT32 = ["--threads", 1, "--flash-attn", "off", "-ctk", "f32", "-ctv", "f32"]


def their_logits(model, ids):
    torch = needs.module("torch")
    with torch.no_grad():
        return model.eval()(torch.tensor([ids])).logits[0].numpy()


def their_greedy(model, ids, count):
    made = model.generate(needs.module("torch").tensor([ids]), max_new_tokens=count)
    return made[0, len(ids) :].tolist()


def our_greedy(model, ids, count):
    ids = generate(model.gpt, ids, SampleConfig(max_tokens=count, temperature=0))
    return list(takewhile(lambda token: token != model.tokenizer.end_of_text, ids))


def llama(program, *arguments):
    command = [needs.program(program), *map(str, arguments)]
    env = os.environ | {"GGML_NO_BACKTRACE": "1"}  # Otherwise a failure starts a debugger.
    done = subprocess.run(command, input=b"", capture_output=True, timeout=600, env=env)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-2000:]
    return done.stdout.decode(errors="replace")


def llama_ids(path, text):
    path.with_suffix(".txt").write_bytes(text.encode())
    options = ["--ids", "--no-escape", "--file", path.with_suffix(".txt")]
    return json.loads(llama("llama-tokenize", "-m", path, *options))


def llama_greedy(folder, *command):
    """The ids of the prompt, and of all but the last token written.

    They come from its saved session, because on a busy machine it exits before it has printed all.
    """
    session = ["--prompt-cache", folder / "session", "--prompt-cache-all"]
    llama(*command, "--temp", 0, "--no-warmup", *FLOAT32, *session)
    _magic, _version, count = np.fromfile(folder / "session", np.int32, 3)
    return np.fromfile(folder / "session", np.int32, count, offset=12).tolist()


def llama_logits(path, text):
    """Those for the token after the text."""
    options = [*FLOAT32, "--save-logits", "--logits-output-dir", path.parent]
    llama("llama-debug", "-m", path, "-p", text, *options)
    return np.fromfile(path.with_name(f"llamacpp-{path.stem}.bin"), np.float32)


def in_transformers(folder, **options):
    kind = needs.module("transformers").AutoModelForCausalLM
    return kind.from_pretrained(folder, dtype=needs.module("torch").float32, **options)


def mlx_lm_logits(folder, ids):
    model = needs.module("mlx_lm").load(str(folder))[0]
    model.apply(lambda array: array if array.dtype == mx.uint32 else array.astype(mx.float32))
    return np.array(model(mx.array([ids]))[0])
