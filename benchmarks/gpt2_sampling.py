"""Time greedy sampling from GPT-2 in mlxgpt, mlx-lm and transformers, in turns.

    python benchmarks/gpt2_sampling.py

Each has a process of its own and the same float32 weights, and must write the same tokens. A timing
runs from the prompt's text to the last token, and leaves out loading and a first, short run.
On Linux, mlx-lm runs twice: as it ships, and with the OpenBLAS that importing mlxgpt gives MLX.
On a Mac, transformers runs on the GPU through MPS.
"""

import argparse
import functools
import importlib.metadata
import multiprocessing
import os
import platform
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

from huggingface_hub import snapshot_download

PROMPT = "Alan Turing theorized that computers would one day become"
Writer = Callable[[int], list[int]]  # how many tokens to write -> their ids


def in_mlxgpt(folder: str) -> Writer:
    import mlxgpt
    from mlxgpt.config import SampleConfig

    model = mlxgpt.load(folder)

    def write(count: int) -> list[int]:
        greedy = SampleConfig(max_tokens=count, temperature=0, heal=False)
        (row,) = model.engine().run([model.request(PROMPT, greedy)])
        return row.ids

    return write


def in_mlx_lm(folder: str) -> Writer:
    import mlx_lm

    model, tokenizer = mlx_lm.load(folder)[:2]
    return lambda count: [
        step.token for step in mlx_lm.stream_generate(model, tokenizer, PROMPT, max_tokens=count)
    ]


def in_tuned_mlx_lm(folder: str) -> Writer:
    import mlxgpt  # noqa: F401

    return in_mlx_lm(folder)


def in_transformers(folder: str) -> Writer:
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    device = "mps" if torch.backends.mps.is_available() else "cpu"
    model = transformers.AutoModelForCausalLM.from_pretrained(folder).to(device)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def write(count: int) -> list[int]:
        prompt = tokenizer(PROMPT, return_tensors="pt").to(device)
        made = model.generate(**prompt, max_new_tokens=count, do_sample=False)
        ids = made[0, prompt.input_ids.shape[1] :].tolist()
        tokenizer.decode(ids)
        return ids

    return write


RIVALS = {"mlxgpt": in_mlxgpt, "transformers": in_transformers, "mlx-lm, as it ships": in_mlx_lm}
if sys.platform == "linux":
    RIVALS["mlx-lm, with our OpenBLAS"] = in_tuned_mlx_lm


@functools.cache
def writer(rival: str, folder: str) -> Writer:
    return RIVALS[rival](folder)


def timed(rival: str, folder: str, count: int) -> tuple[float, list[int]]:
    """Tokens a second, and the tokens. This runs in the rival's own process."""
    write = writer(rival, folder)
    time.sleep(0.3)  # The last rival's threads spin for a moment before they sleep.
    start = time.perf_counter()
    ids = write(count)
    return len(ids) / (time.perf_counter() - start), ids


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    wanted = ["config.json", "model.safetensors", "tokenizer*.json"]
    folder = snapshot_download(arguments.model, allow_patterns=wanted)

    speeds: dict[str, list[float]] = {rival: [] for rival in RIVALS}
    written = set()
    with ExitStack() as stack:
        fresh = multiprocessing.get_context("spawn")
        pools = {rival: stack.enter_context(ProcessPoolExecutor(1, fresh)) for rival in RIVALS}
        for warming in [pool.submit(timed, rival, folder, 3) for rival, pool in pools.items()]:
            warming.result()
        for _ in range(arguments.rounds):
            for rival, pool in pools.items():
                speed, ids = pool.submit(timed, rival, folder, arguments.tokens).result()
                speeds[rival].append(speed)
                written.add(tuple(ids))
    if len(written) > 1:
        raise SystemExit("They wrote different tokens, so their times do not compare.")

    packages = ("mlx", "mlx-lm", "torch", "transformers")
    print(
        f"{arguments.model}, {len(ids)} tokens, medians of {arguments.rounds} rounds; "
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores; "
        + ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
    )
    print(f"{'':26}{'tokens/s':>9}  mlxgpt / it (range)")
    for rival, theirs in speeds.items():
        ratios = [ours / other for ours, other in zip(speeds["mlxgpt"], theirs, strict=True)]
        spread = f"  {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"{rival:26}{statistics.median(theirs):9.1f}{spread * (rival != 'mlxgpt')}")


if __name__ == "__main__":
    main()
