"""Stands in for g++ when MLX builds a fused kernel, so that the kernel uses vector instructions.

Run as a script: kernel_compiler.py COMPILER TOOLS_FOLDER [g++'s arguments]. Any other use of
g++ reaches the real compiler untouched.
"""

import fcntl
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

# Nothing here reorders sums or assumes away NaN, as -ffast-math would.
FLAGS = ["-march=native", "-fno-math-errno", "-fno-trapping-math", "-finline-limit=10000"]
if os.uname().machine == "x86_64":
    FLAGS.append("-mprefer-vector-width=512")  # On Intel's chips g++ would stop at 256 bits.

# The innermost loop of a kernel whose inputs are broadcast or transposed.
STRIDED_LOOP = re.compile(
    r"for \(int i(?P<axis>\d+) = 0; i(?P=axis) < shape\[(?P=axis)\]; \+\+i(?P=axis)\) \{\n"
    r"(?P<body>[^{}]*?)(?P<advance>(?: *\w+ \+= \w+_strides\[(?P=axis)\];\n)+) *\}"
)
LOAD = re.compile(r"(\w+) tmp_(\w+) = \*\2;")
CONTIGUOUS_LOOP = "for (size_t i = 0; i < size; ++i) {"
# An output may share an input's memory, but only element for element.
INDEPENDENT = "\n#pragma GCC ivdep\n"


def in_runs(loop: re.Match[str]) -> str:
    """g++ cannot vectorise strides that it does not know. Gather short runs, then loop on those."""
    axis = loop["axis"]
    gather = "".join(
        f"{kind} {name}_spare[RUN]; const {kind}* {name}_run = "
        f"side_by_side({name}, {name}_strides[{axis}], count, {name}_spare);\n"
        for kind, name in LOAD.findall(loop["body"])
    )
    body = LOAD.sub(r"\1 tmp_\2 = \2_run[i];", loop["body"])
    advance = loop["advance"].replace("+=", "+= count *")
    return (
        f"for (int left = shape[{axis}]; left > 0; left -= RUN) {{\n"
        f"const int count = std::min(left, RUN);\n{gather}"
        f"{INDEPENDENT}for (int i = 0; i < count; ++i) {{\n{body}}}\n{advance}}}"
    )


def vectorisable(source: str) -> str:
    """The same kernel, with loops that g++ can vectorise. Unfamiliar code stays as it is."""
    return STRIDED_LOOP.sub(in_runs, source).replace(CONTIGUOUS_LOOP, INDEPENDENT + CONTIGUOUS_LOOP)


def precompiled_header(command: list[str], tools: Path) -> Path:
    header, staging = tools / "kernel.h", tools / "kernel.staging"
    with (tools / "kernel.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (tools / "kernel.h.gch").exists():
            shutil.copyfile(Path(__file__).with_name("kernel.h"), header)
            subprocess.run([*command, "-c", "-xc++-header", header, "-o", staging], check=True)
            staging.replace(tools / "kernel.h.gch")
    return header


def is_mlx_kernel(source: Path) -> bool:
    return source.is_file() and b"mlx/backend/cpu/compiled_preamble.h" in source.read_bytes()[:99]


def main(compiler: str, tools: str, *arguments: str) -> None:
    command = [compiler, *arguments]
    # MLX's command ends: SOURCE -o LIBRARY
    if len(arguments) > 3 and is_mlx_kernel(Path(arguments[-3])):
        source, options = Path(arguments[-3]), [compiler, *arguments[:-3], *FLAGS]
        source.write_text(vectorisable(source.read_text()))
        header = precompiled_header(options, Path(tools))
        command = [*options, "-include", str(header), *arguments[-3:]]
    os.execv(compiler, command)


if __name__ == "__main__":
    main(*sys.argv[1:])
