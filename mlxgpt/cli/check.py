"""`mlxgpt check`."""

import os
from dataclasses import asdict

import click

from mlxgpt.cli import options
from mlxgpt.cli.terminal import examples, note, show, show_json

ROW = "{:9}{:28}{:>9}{:>11}  {}"


@click.command("check", epilog=examples("mlxgpt check"))
@options.as_json
def command(as_json: bool) -> None:
    """Compare this machine's results with a NumPy reference."""
    # M5 and NVIDIA chips otherwise round their products, which is not a fault.
    os.environ.setdefault("MLX_ENABLE_TF32", "0")
    from mlxgpt.backend.device import device_name
    from mlxgpt.backend.edits import edited_code
    from mlxgpt.tools.check import bug_report, check_device

    note(f"Checking {device_name()} against float64 NumPy.")
    if not as_json:
        show(ROW.format("family", "check", "error", "tolerance", "").rstrip())
    findings, results = [], []
    for found in check_device():
        results.append(found)
        findings.append(asdict(found) | {"passed": found.passed})
        if not as_json:
            error = "none" if found.error is None else f"{found.error:.1e}"
            outcome = "ok" if found.passed else f"FAILED {found.failure or ''}".rstrip()
            show(ROW.format(found.family, found.check, error, f"{found.tolerance:.0e}", outcome))
    failed = sum(not finding["passed"] for finding in findings)
    edited = edited_code()
    if as_json:
        outcomes = {"passed": not failed, "checks": findings, "edited_code": edited}
        show_json({"device": device_name(), **outcomes})
    else:
        show(f"\nFor a bug report, paste this:\n\n{bug_report(results)}")
    if failed and edited:
        raise click.ClickException(
            f"{failed} of {len(findings)} checks failed, with edits to {', '.join(edited)}. "
            "Make the same edits in reference.py, or undo them to check the device alone."
        )
    if failed:
        raise click.ClickException(
            f"{failed} of {len(findings)} checks failed, so training here cannot be trusted. "
            "Please report that, with the output of `mlxgpt bench`."
        )
    note(f"All {len(findings)} checks passed.")
