"""The layers of docs/architecture.md: imports point down, and only the commands print."""

import ast
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import mlxgpt
from mlxgpt.cli import COMMANDS

PACKAGE = Path(mlxgpt.__file__).parent
# From the top. Parts on one line may not import each other.
LAYERS = [
    "__main__",
    "cli",
    "__init__",
    "api",
    "explorer server",
    "web",
    "tools",
    "jobs",
    "trainer loading",
    "training distributed evaluation planning store convert lens retrieval",
    "generation",
    "reference_optimizer",
    "model reference",
    "reference_mixed",
    "tokens cleaning",
    "data",
    "backend",
    "records presets sizes",
    "arguments",
    "details",
    "config disk paths messages extras",
    "bounds",
    "errors families mixing traits version",
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer.split()}
MODULES = {path.relative_to(PACKAGE): path for path in sorted(PACKAGE.rglob("*.py"))}


def part_of(module):
    return module.parts[0].removesuffix(".py")


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)


def importers_of(library):
    return {
        part_of(module)
        for module, path in MODULES.items()
        if any(name[0] == library for name in imports(path))
    }


def test_imports_point_down():
    upward = {
        f"{module} imports {name[1]}"
        for module, path in MODULES.items()
        for name in imports(path)
        if name[0] == "mlxgpt" and name[1:] and name[1] != part_of(module)
        if DEPTH.get(name[1], DEPTH["__init__"]) <= DEPTH[part_of(module)]
    }
    assert upward == set()


def test_only_the_commands_use_the_terminal():
    assert importers_of("click") == {"cli"} and importers_of("rich") == {"cli", "api"}
    printing = {
        part_of(module)
        for module, path in MODULES.items()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Name) and node.id == "print"
    }
    assert printing <= {"cli"}


def test_the_reference_and_the_data_do_without_mlx():
    assert "model" in importers_of("mlx")
    assert not importers_of("mlx") & {
        "reference",
        "reference_mixed",
        "reference_optimizer",
        "data",
        "cleaning",
        "tokens",
        "bounds",
        "config",
        "details",
    }


def test_help_does_not_import_mlx():
    script = f"""
import sys
from mlxgpt.cli import main
for words in [[], *([name] for name in {COMMANDS})]:
    main([*words, "--help"], standalone_mode=False)
sys.exit("mlx.core" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0
    assert result.stdout.count("Usage:") == len(COMMANDS) + 1


@pytest.mark.parametrize(
    "name",
    [
        "training/step.py",
        "training/optimizer.py",
        "training/loop.py",
        "generation/sampler.py",
        "evaluation/held_out.py",
    ],
)
def test_the_core_leaves_devices_and_ranks_to_others(name):
    parts = {found[1] for found in imports(PACKAGE / name) if found[0] == "mlxgpt"}
    assert not parts & {"backend", "distributed", "trainer"}
    assert "mx.compile" not in (PACKAGE / name).read_text(encoding="utf-8")


def test_a_types_name_has_one_meaning():
    names = Counter()
    for module, path in MODULES.items():
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.ClassDef) and not part_of(module).startswith("reference"):
                names[node.name] += 1
            elif isinstance(node, ast.Assign):
                names[ast.unparse(node.targets[0])] += 1
    assert [name for name in names if re.match("[A-Z][a-z]", name) and names[name] > 1] == []


def test_the_tests_folders_mirror_the_code():
    folders = {path.parent.name for path in Path(__file__).parent.glob("*/test_*.py")}
    assert folders - {part_of(module) for module in MODULES} == {"tokenizer"}
