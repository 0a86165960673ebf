"""An estimate by llvm-mca of the integer products' share of the peak on Arm processors, with no Arm machine.

It compiles the micro-kernel as the aarch64 build does, and takes the instructions of one block of 64 in the
depth: all trips of the inner loop, and the scaling into floats. The peak is a loop of the bare instruction.
Every load is taken to hit the L1 cache. It needs the packages g++-aarch64-linux-gnu and llvm-16.
"""

import re
import subprocess
import tempfile
from pathlib import Path

from tables import print_table

SOURCES = Path(__file__).parents[1] / "src"
BLOCK_PRODUCTS = 4096  # of the register tile, in both variants
# The variant, its flags, its instruction, that one's products, and processors that LLVM 16 has a model of.
VARIANTS = (
    ("neon_dotprod", "+dotprod", "sdot", 16, ("cortex-a55", "neoverse-n2")),
    ("neon_i8mm", "+dotprod+i8mm", "smmla", 32, ("neoverse-n2",)),
)


def micro_kernel(variant: str, extensions: str) -> list[str]:
    with tempfile.TemporaryDirectory() as headers:  # as in CMake, so that it sees no other of this machine
        (Path(headers) / "hwy").symlink_to("/usr/include/hwy")
        flags = f"-std=c++20 -O2 -fno-tree-vectorize -fno-math-errno -march=armv8.2-a+crypto{extensions}"
        macros = (f"RP_ISA={variant}", "RP_HIGHWAY_TARGET=HWY_NEON", "HWY_COMPILE_ONLY_STATIC", "NDEBUG")
        command = ["aarch64-linux-gnu-g++", *flags.split(), *(f"-D{macro}" for macro in macros)]
        source = str(SOURCES / "engine/kernels/vector/frozen/product.cpp")
        text = subprocess.check_output(
            [*command, f"-I{SOURCES}", f"-isystem{headers}", "-S", "-o-", source], text=True
        )
    body = re.findall(r"(?ms)^\w*multiply_band\w*:(.*?)\.cfi_endproc", text)[0]
    return [line.strip() for line in body.splitlines() if not line.startswith("\t.")]


def one_block(lines: list[str], instruction: str, count: int) -> tuple[list[str], list[str]]:
    """The inner loop, and all that runs for a block with `count` of `instruction`."""
    labels = {line.rstrip(":"): at for at, line in enumerate(lines) if line.endswith(":")}
    jumps = [(labels.get(line.split()[-1], at), at) for at, line in enumerate(lines) if line]
    first = next(at for at, line in enumerate(lines) if line.startswith(instruction))
    (start, end), (outer_start, outer_end), *_ = [(to, at + 1) for to, at in jumps if to < first < at]
    inner = lines[start:end]
    trips = count // sum(line.startswith(instruction) for line in inner)
    return inner, lines[outer_start:start] + inner * trips + lines[end:outer_end]


def cycles_for_each(instruction: str, lines: list[str], processor: str) -> float:
    report = subprocess.check_output(
        ["llvm-mca-16", "-mtriple=aarch64", f"-mcpu={processor}", "-mattr=+dotprod,+i8mm", "-iterations=100"],
        input="\n".join(line for line in lines if not line.endswith(":")),
        text=True,
    )
    cycles = int(re.findall(r"Total Cycles: +(\d+)", report)[0])
    return cycles / 100 / sum(line.startswith(instruction) for line in lines)


def main() -> None:
    rows = []
    for variant, extensions, instruction, products, processors in VARIANTS:
        parts = one_block(micro_kernel(variant, extensions), instruction, BLOCK_PRODUCTS // products)
        bare = [f"{instruction} v{i}.4s, v30.16b, v31.16b" for i in range(16)]
        for processor in processors:
            peak = cycles_for_each(instruction, bare, processor)
            shares = [f"{peak / cycles_for_each(instruction, part, processor):.0%}" for part in parts]
            rows.append([instruction, processor, *shares])
    print_table(["Instruction", "Processor", "Inner loop", "With scaling"], rows)


if __name__ == "__main__":
    main()
