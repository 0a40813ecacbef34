"""Check the hot kernels' sm_90 code: no local memory, wide loads, and several of them in flight."""

import argparse
import re
import subprocess
import sys
from dataclasses import dataclass

MOST_REGISTERS = 64  # An SM then holds 32 warps.
INSTRUCTION = re.compile(r"/\*[0-9a-f]{4,}\*/\s+(?:@!?\w+ )?([\w.]+)([^;]*);")
USAGE = re.compile(r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:\d+ LOCAL:(\d+)")


@dataclass(frozen=True)
class Wanted:
    kernel: str
    opcode: str  # Of the loads of rows.
    in_flight: int
    loops: int = 1  # How many places must have that many in flight.


WANTED = [
    Wanted("gather_bags", "LDG.E.128.CONSTANT", 4, loops=3),  # fp32, fp16 and bf16.
    # Four rows, each with its scale. An int8 row is aligned to 8 bytes, and an int4 one to 4.
    Wanted("gather_quantized_bags", "LDG.E.64.CONSTANT", 8),
    Wanted("gather_quantized_bags", "LDG.E.CONSTANT", 8),
    Wanted("sum_chunks", "LDG.E.128.CONSTANT", 4),
    Wanted("update_runs", "LDG.E.128.CONSTANT", 4),
    # The number of their threads keeps the bus busy.
    Wanted("fetch", "LDG.E.128", 1),
    Wanted("write_back", "LDG.E.128", 1),
]


def bursts(code: str, wanted_opcode: str) -> list[int]:
    """The numbers of such loads that are issued with no branch between, and no use of a result."""
    width = re.search(r"\.(64|128)", wanted_opcode)
    registers_per_load = int(width[1]) // 32 if width else 1
    sizes = [0]
    awaited: set[int] = set()
    for opcode, operands in INSTRUCTION.findall(code):
        registers = [int(number) for number in re.findall(r"\bR(\d+)", operands)]
        if opcode.startswith(("BRA", "EXIT")) or awaited.intersection(registers):
            sizes.append(0)
            awaited.clear()
        if opcode == wanted_opcode:
            sizes[-1] += 1
            awaited.update(range(registers[0], registers[0] + registers_per_load))
    return sizes


def check(wanted: Wanted, dump: str) -> bool:
    mangled = f"{len(wanted.kernel)}{wanted.kernel}E"
    usages = [numbers for name, *numbers in USAGE.findall(dump) if mangled in name]
    codes = [code for code in dump.split("Function : ")[1:] if mangled in code.split()[0]]
    if len(usages) != 1 or len(codes) != 1:
        print(f"{wanted.kernel}: found {len(codes)} such kernels for sm_90, not one: FAILED")
        return False
    registers, stack, local = map(int, usages[0])
    loops = sum(size >= wanted.in_flight for size in bursts(codes[0], wanted.opcode))
    passed = registers <= MOST_REGISTERS and stack + local == 0 and loops >= wanted.loops
    print(
        f"{wanted.kernel}: {registers} registers, {stack + local} bytes of local memory, "
        f"{wanted.in_flight} {wanted.opcode} in flight in {loops} places: "
        + ("ok" if passed else "FAILED")
    )
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", nargs="+", help="the library, or objects with the kernels")
    parser.add_argument("--cuobjdump", default="cuobjdump", help="nvdisasm must be beside it")
    arguments = parser.parse_args()
    command = [arguments.cuobjdump, "-arch", "sm_90", "-res-usage", "-sass"]
    dump = "".join(
        subprocess.check_output([*command, binary], text=True) for binary in arguments.binaries
    )
    failures = sum(not check(wanted, dump) for wanted in WANTED)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
