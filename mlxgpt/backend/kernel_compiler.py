"""Wraps g++ when MLX builds a fused kernel, so that it is built quickly and is vectorised.

Run as a script, once for each kernel, so it imports little: kernel_compiler.py COMPILER [g++'s
arguments]. Any other use of g++ reaches the real compiler untouched.
"""

import os
import re
import sys

# Nothing here reorders sums or assumes away NaN, as -ffast-math would.
FLAGS = ["-march=native", "-fno-math-errno", "-fno-trapping-math", "-finline-limit=10000"]
# These save time in building. -O2 is enough for such loops, and runtime.so brings the C library.
FLAGS += ["-O2", "-ftree-vectorize", "-fvect-cost-model=cheap", "--param=vect-epilogues-nomask=0"]
FLAGS += ["-pipe", "-nostdlib", "-fno-use-linker-plugin", "-w"]
if os.uname().machine == "x86_64":
    FLAGS.append("-mprefer-vector-width=512")  # On Intel's chips g++ would stop at 256 bits.

MLX_HEADER = '#include "mlx/backend/cpu/compiled_preamble.h"'
OUR_HEADER = __file__.removesuffix("_compiler.py") + ".h"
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
        f"const int count = left < RUN ? left : RUN;\n{gather}"
        f"{INDEPENDENT}for (int i = 0; i < count; ++i) {{\n{body}}}\n{advance}}}"
    )


def vectorisable(source: str) -> str:
    """The same kernel, with loops that g++ can vectorise. Unfamiliar code stays as it is."""
    return STRIDED_LOOP.sub(in_runs, source).replace(CONTIGUOUS_LOOP, INDEPENDENT + CONTIGUOUS_LOOP)


def main(compiler: str, *arguments: str) -> None:
    # MLX's command ends: SOURCE -o LIBRARY
    if len(arguments) > 3 and arguments[-3].endswith(".cpp"):
        with open(arguments[-3]) as file:  # noqa: PTH123
            _, found, kernel = file.read().partition(MLX_HEADER)
        if found:
            with open(rewritten := f"{arguments[-1]}.cpp", "w") as file:  # noqa: PTH123
                file.write(vectorisable(kernel))
            command = [compiler, *arguments[:-3], *FLAGS, "-include", OUR_HEADER, rewritten]
            status = os.spawnv(os.P_WAIT, compiler, [*command, *arguments[-2:]])
            os.unlink(rewritten)  # noqa: PTH108
            if status == 0:
                return
    os.execv(compiler, [compiler, *arguments])


if __name__ == "__main__":
    main(*sys.argv[1:])
