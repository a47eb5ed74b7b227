"""Time the explorer's page in headless Chromium, from an input to the frame that shows its effect.

    python benchmarks/explorer.py MODEL TEXT [--repeats 11]

TEXT supplies the prompts. It needs playwright, and chromium on the PATH.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

from mlxgpt.loading import load_tokenizer

TIMED = """async ([id, value]) => {
  const field = document.getElementById(id), main = document.querySelector("main");
  const began = performance.now();
  field.value = value;
  field.dispatchEvent(new Event("input"));
  const step = document.getElementById("take-step"); // A large model waits to be asked.
  if (location.hash === "#learning" && !step.hidden) step.click();
  while (main.ariaBusy === "true") {
    await new Promise((done) => new MutationObserver(done).observe(main, { attributes: true }));
  }
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  const taken = performance.now() - began;
  // The steps that are out of view follow a moment later. The next turn waits for them.
  do await new Promise((done) => setTimeout(done, 150));
  while (main.querySelector("[aria-busy=true]"));
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done, 100)));
  return taken;
}"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("text", type=Path)
    parser.add_argument("--repeats", type=int, default=11)
    arguments = parser.parse_args()

    tokenizer, turns = load_tokenizer(arguments.model), range(arguments.repeats + 1)
    text = arguments.text.read_text("utf-8")[:20_000]
    ids = tokenizer.encode(text)
    prompts = {
        count: [tokenizer.decode(ids[turn * count :][:count]) for turn in turns]
        for count in (10, 64)
    }
    cases = [
        (f"a prompt of {count} tokens", step, "prompt", prompts[count])
        for count in prompts
        for step in ("attention", "lens")  # the largest drawings
    ]
    cases += [
        ("the temperature", "next", "temperature", [0.5 + turn % 20 / 10 for turn in turns]),
        ("a prompt of 10 tokens", "learning", "prompt", prompts[10]),
        ("a word's neighbours", "embeddings", "word", text.split()[: len(turns)]),
    ]

    explore = [
        sys.executable,
        "-m",
        "mlxgpt",
        "explore",
        "--no-browser",
        "--model",
        arguments.model,
    ]
    with subprocess.Popen(explore, stdout=subprocess.PIPE) as server, sync_playwright() as tools:
        try:
            browser = tools.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(
                viewport={"width": 1280, "height": 720}, reduced_motion="reduce"
            )
            page.goto(server.stdout.readline().decode())
            page.wait_for_selector("main[aria-busy=false]", timeout=0)
            for name, step, field, values in cases:
                page.click(f"#{step}-link")
                _warm_up, *times = (page.evaluate(TIMED, [field, value]) for value in values)
                median = statistics.median(times)
                print(f"{name}, {step} in view: median {median:.0f} ms, most {max(times):.0f} ms")
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
