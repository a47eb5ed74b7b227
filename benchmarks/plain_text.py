"""What tuning on a short text does to a chat model, with its own replies mixed in and without.

    python benchmarks/plain_text.py [--without-rehearsal]

The text is the tests' handbook. None of the questions is among those that are rehearsed.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import mlxgpt
from mlxgpt.config import SampleConfig
from mlxgpt.generation.text_request import TextRequest
from mlxgpt.jobs import rehearsal
from mlxgpt.store.run import Run

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from handbook import CHAPTERS, as_text

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = {
    "What is the capital of France?": "paris",
    "What colour is the sky on a clear day?": "blue",
    "How many legs does a dog have?": "four",
    "Which planet do we live on?": "earth",
    "Who wrote Romeo and Juliet?": "shakespeare",
    "What do cows drink?": "water",
    "Which month comes after March?": "april",
    "What is the capital of Japan?": "tokyo",
    "Which animal says meow?": "cat",
    "What is frozen water called?": "ice",
}


def report(name, model):
    config, encode = SampleConfig(100, temperature=0), model.template.encode
    prompts = [encode([{"role": "user", "content": text}], reply_next=True) for text in QUESTIONS]
    requests = [TextRequest(ids, model.tokenizer, config, model.reply_ends) for ids in prompts]
    done = list(model.engine().run(requests))
    right = sum(word in r.text.lower() for word, r in zip(QUESTIONS.values(), done, strict=True))
    ended = sum(request.finish_reason == "stop" for request in done)
    print(f"{name}: {right} right, {ended} ended of {len(done)}", flush=True)
    print("  ", [request.text[:60] for request in done], flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--without-rehearsal", action="store_true")
    if parser.parse_args().without_rehearsal:
        rehearsal.REQUESTS = ()
    report("before", mlxgpt.load(MODEL))
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder) / "handbook.txt"
        text.write_text("\n".join(as_text(*chapter) for chapter in CHAPTERS.values()))
        result = mlxgpt.finetune(MODEL, text, lora=8, out=Path(folder) / "run")
        run = Run(result.run)
        print(f"{text.stat().st_size} bytes; {len(run.record().settings['rehearsal'])} replies")
        print("held out:", result.initial_scores, result.best_scores, result.scores)
        for checkpoint in (result.best_checkpoint, run.checkpoints()[0]):
            report(checkpoint.name, mlxgpt.load(checkpoint))


if __name__ == "__main__":
    main()
