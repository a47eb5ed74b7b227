"""Train from a clone: the same as `mlxgpt train`, with the same options."""

import sys
from importlib.util import find_spec
from pathlib import Path

if __name__ == "__main__":
    # The python3 that comes with macOS gets this far, and could not import the rest.
    if sys.version_info < (3, 11) or not find_spec("click"):
        sys.exit(
            f"{sys.executable} is not set up for mlxgpt, which needs Python 3.11 or newer and a "
            "few packages. Run `make install`, then `. .venv/bin/activate`."
        )
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
    from mlxgpt.cli import main

    main(["train", *sys.argv[1:]], prog_name="mlxgpt")
