# Each target first makes the virtual environment, if it is missing or out of date.
# Pass options on with ARGS, as in: make train ARGS="notes.txt --preset modern"
# Without them, `make train` learns Shakespeare and then continues a prompt.

# The python3 that comes with macOS is 3.9, and MLX has no build for a Mac's Intel Python.
SUITABLE = -c 'import os, sys; \
	sys.exit(sys.version_info < (3, 11) or (sys.platform, os.uname().machine) == ("darwin", "x86_64"))'
NEEDED = mlxgpt needs Python 3.11 or newer, and on a Mac one built for Apple silicon
PYTHON ?= $(shell for name in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$name $(SUITABLE) 2>/dev/null && echo $$name && break; done)

.PHONY: install train test lint venv

install: .venv/installed

train: .venv/installed
	.venv/bin/python scripts/train.py $(ARGS)
	$(if $(ARGS),,.venv/bin/mlxgpt sample --prompt "First Citizen:")

test: .venv/installed
	.venv/bin/python -m pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

lint: .venv/installed-dev
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

# It runs every time, because .venv may have been made by hand with another Python.
venv:
	@if [ -e .venv ]; then \
		.venv/bin/python $(SUITABLE) 2>/dev/null || { \
			echo "$(NEEDED). .venv has another, or is broken. Remove it: rm -r .venv" >&2; exit 1; }; \
	elif [ -n "$(PYTHON)" ]; then \
		"$(PYTHON)" $(SUITABLE) || { echo "$(NEEDED). $(PYTHON) is not one." >&2; exit 1; }; \
		"$(PYTHON)" -m venv .venv; \
	elif command -v uv >/dev/null; then \
		uv venv --managed-python --python 3.13 .venv; \
	else \
		echo "$(NEEDED). Install uv, which fetches one: https://docs.astral.sh/uv/" >&2; exit 1; \
	fi
	@.venv/bin/python -c 'import pip' 2>/dev/null || .venv/bin/python -m ensurepip >/dev/null

.venv/installed: pyproject.toml | venv
	.venv/bin/python -m pip install --quiet --editable ".[test]"
	touch $@

.venv/installed-dev: pyproject.toml | venv
	.venv/bin/python -m pip install --quiet --editable ".[dev]"
	touch $@
