"""Every option of every training command has an effect or is refused, and survives --config."""

import json
from functools import cache
from pathlib import Path

import needs
import pytest
import tiny
from small_runs import command, final_bits, refusal, report, unhurried  # noqa: F401
from test_references import commands
from written import write_all

import mlxgpt
from mlxgpt.api.training import config_types, recipe_for
from mlxgpt.cli.training import COMMAND_ONLY
from mlxgpt.config import TrainConfig
from mlxgpt.distributed.world import World
from mlxgpt.store.run import Run
from mlxgpt.trainer.beginning import begin
from mlxgpt.trainer.machine import Machine
from mlxgpt.trainer.settings import stored_settings
from mlxgpt.traits import settings_in
from tokenizer import Tokenizer

pytestmark = pytest.mark.usefixtures("on_cpu", "unhurried")

USUAL = {
    "train": tiny.OPTIONS | dict(files=["a", "b"], preset="modern", steps=6, warmup=1),
    "finetune": dict(files=["labels.csv"], model="base", steps=2, batch_size=4),
    "reinforce": dict(files=["prompts.csv"], model="base", steps=2, batch_size=4, group=2)
    | dict(reward="labeller", label="0", max_tokens=3, learning_rate=0.01),
    "translate train": tiny.OPTIONS | dict(files=["pairs.tsv"], steps=2),
}
# Another value than the usual one, for each option. An option that is missing here fails.
OTHER = {
    **dict(steps=3, minutes=0.001, epochs=0.03, batch_size=3, optimizer="adamw", seed=1),
    **dict(learning_rate=0.02, weight_decay=0.5, dropout=0.3, precision="bfloat16", warmup=4),
    **dict(schedule="constant", save_every=5, eval_every=5, keep=4, log="tensorboard"),
    **dict(encoding="cp1252", encoding_of=["*=cp1252"], text_field="label", verbatim=True),
    **dict(include=["0.txt"], exclude=["0.txt"], columns="label,text", label_folders=True),
    **dict(held_out=0.4, held_out_from="end", mix=[1, 9], branch_from="base/checkpoints/step-1"),
    **dict(vocab_size=270, context=10, width=8, layers=2, heads=1, mlp_width=8, kv_heads=1),
    **dict(window=2, preset="mini", split="none", tokenizer="bytes.json", induction_head=True),
    **dict(bpe_dropout=0.5, renaming=0.9, lm_weight=1.0, from_scratch=True, lora=2, bits=8),
    **dict(word_vectors=True, token_noise=0.3, short_context=5),
    **dict(beta=0.5, model="other", memory=0.001, notes=["a"], reward_model=True),
    **dict(reward="exact", label="1", group=4, kl=5.0, max_tokens=2),
}
# The driver is the same for all commands, so its own options are tried on one.
CASES = [
    (name, option)
    for name in USUAL
    for option in config_types(name)
    if option != "out" and (name == "train" or option not in settings_in(TrainConfig))
]


@pytest.fixture(scope="module", autouse=True)
def inputs(unhurried, on_cpu):  # noqa: F811
    story = "".join(f"{chr(65 + n % 26)} " * 5 + f"é{n}\n" for n in range(52))
    rows = [(f"é{n} {'Ab1' * (70 if n == 29 else 1)}", n % 2) for n in range(31)]
    contents = {
        "a/0.txt": story,
        "a/1.txt": tiny.text(30) + "<|endoftext|>\nend",
        "b/0.txt": tiny.text(40, 1),
        "b/1.txt": story[::-1],
        "labels.csv": "text,label\n" + "".join(f"{text},{label}\n" for text, label in rows),
        "prompts.csv": "prompt,label\n" + "".join(f"é{n}<|endoftext|>,{n}\n" for n in range(30)),
        "pairs.tsv": "".join(f"é{n}\t{n} of {n % 3}\n" for n in range(60)),
    }
    write_all(Path(), contents)
    Tokenizer([]).save("bytes.json")
    for seed, out in enumerate(["base", "other"]):
        mlxgpt.train("a", **tiny.OPTIONS, preset="modern", steps=1, seed=seed, out=out)
    mlxgpt.finetune("base", "labels.csv", steps=3, learning_rate=0.1, warmup=1, out="labeller")


def attempt(name, options, out):
    """Train by a config file. The result is None if that is refused."""
    lines = [f"{key} = {json.dumps(value)}" for key, value in options.items() if value is not None]
    Path("options.toml").write_text("\n".join(lines))
    done = command(*name.split(), "--config=options.toml", "--out", out)
    assert done.exit_code == 0 or "Error: " in done.stderr
    if done.exit_code == 0:
        kept = sorted(path.name for path in [*Path(out).iterdir(), *Path(out).glob("*/step-*")])
        return final_bits(Path(out)), kept, len(Run(Path(out)).history())
    return None


@cache
def usual(name, folder):
    return attempt(name, USUAL[name], f"usual {name}")


@pytest.mark.parametrize(("name", "option"), CASES)
@pytest.mark.slow
def test_an_option_has_an_effect_or_is_refused_and_survives_a_round_trip(name, option):
    if option == "log":
        needs.module("tensorboardX")
    value = OTHER[option]
    others = {"steps": None} if option in ("minutes", "epochs") else {}
    others |= {"save_every": 1} if option == "keep" else {}
    out = f"{name} {option}"
    found = attempt(name, USUAL[name] | others | {option: value}, out)
    if found is None:
        assert not Run(Path(out)).exists() or not Run(Path(out)).checkpoints()
        return
    before = attempt(name, USUAL[name] | others, "keep") if option == "keep" else None
    assert found != (before or usual(name, Path.cwd())) and usual(name, Path.cwd())
    recipe = recipe_for(name, {})
    stored = stored_settings(Run(Path(out)), recipe.settings_type)
    repeated = begin(recipe, [], {"config": out}, Machine.of(World(), None), print)[0]
    if option not in ("minutes", "epochs"):  # Their steps are worked out again.
        assert repeated == stored
    if option in Run(Path(out)).record().settings and option not in (
        "model",
        "tokenizer",
        "branch_from",
    ):
        assert Run(Path(out)).record().settings[option] == value


@pytest.mark.parametrize("name", USUAL)
def test_the_command_has_the_options_that_the_settings_declare(name):
    parameters = dict(commands())[f"mlxgpt {name}"].params
    found = {p.name.replace("as_json", "json") for p in parameters if p.opts[0].startswith("--")}
    assert found - {"config"} == {*config_types(name), *COMMAND_ONLY} - {"split"}


@pytest.mark.slow
def test_epochs_are_passes_over_what_is_trained_on():
    tuned = mlxgpt.finetune("base", "labels.csv", epochs=2, batch_size=4, out="epochs")
    assert tuned.step == 2 * 7  # of 27 rows
    assert mlxgpt.finetune(out="epochs", resume=True, epochs=3).step == 21
    options = tiny.OPTIONS | dict(epochs=1.5)
    trained = mlxgpt.train("b", out="passes", **options)
    tokens = Path("passes/tokens/train.ids").stat().st_size // 2
    assert trained.tokens_seen == pytest.approx(1.5 * tokens, abs=2 * 4 * 12)
    assert mlxgpt.dry_run("b", **options).steps == pytest.approx(trained.step, abs=1)
    assert "not both" in refusal("train", "b", "--epochs=1", "--steps=1")


@pytest.mark.parametrize("words", [["--preset="], ["--mix=3:1", "a", "b"]])
def test_a_value_in_no_documented_form_is_refused(words):
    assert words[0][2:].partition("=")[0] in refusal("train", *words)
