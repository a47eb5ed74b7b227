"""`mlxgpt check`."""

import os
from dataclasses import asdict

import click

from mlxgpt.cli import options
from mlxgpt.cli.terminal import note, show, show_json

ROW = "{:8}{:22}{:>9}{:>11}  {}"


@click.command("check")
@options.as_json
def command(as_json: bool) -> None:
    """Check this machine's arithmetic against NumPy."""
    # M5 and NVIDIA chips otherwise round their products, which is no fault.
    os.environ.setdefault("MLX_ENABLE_TF32", "0")
    from mlxgpt.backend.device import device_name
    from mlxgpt.tools.check import check_device

    note(f"Checking {device_name()} against float64 NumPy.")
    if not as_json:
        show(ROW.format("family", "check", "error", "tolerance", "").rstrip())
    findings = []
    for found in check_device():
        findings.append(asdict(found) | {"passed": found.passed})
        if not as_json:
            error = "none" if found.error is None else f"{found.error:.1e}"
            outcome = "ok" if found.passed else f"FAILED {found.failure or ''}".rstrip()
            show(ROW.format(found.family, found.check, error, f"{found.tolerance:.0e}", outcome))
    failed = sum(not finding["passed"] for finding in findings)
    if as_json:
        show_json({"device": device_name(), "passed": not failed, "checks": findings})
    if any(finding["family"] == "form" and not finding["passed"] for finding in findings):
        note("If you edited an equation, make the same edit in its faster forms, or give train and")
        note("sample --as-written. The other checks compare with the unedited reference.py.")
    if failed:
        raise click.ClickException(
            f"{failed} of {len(findings)} checks failed, so training here cannot be trusted. "
            "Please report this table, with the output of `mlxgpt bench`."
        )
    note(f"All {len(findings)} checks passed.")
