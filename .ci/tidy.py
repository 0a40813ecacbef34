"""Run clang-tidy on every C, C++ and CUDA source of a build, the latter as its host build has it.

clang-tidy spends most of its time in library headers. So each target's files are checked as one
translation unit, or a few where their private names clash. That takes minutes, not half an hour.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

KEPT_FLAG = re.compile(r"-(D|I|std=|fopenmp|isystem)|/.*include")
# Names at namespace scope. Finding too many only makes for more translation units.
DEFINITION = re.compile(
    r"^(?:(?:class|struct|using) (\w+)|[\w:<\[][^(=\n{]*?[ *&](\w+)(?:\(| =|\{|;))", re.MULTILINE
)


@dataclass
class Unit:
    flags: list[str]
    sources: list[Path] = field(default_factory=list)
    names: set[str] = field(default_factory=set)


def names_in(source: Path) -> set[str]:
    text = source.read_text()
    names = {first or second for first, second in DEFINITION.findall(text)}
    # Highway includes such a file again for each instruction set.
    return names | {"HWY_TARGET_INCLUDE"} if "HWY_TARGET_INCLUDE" in text else names


def gather_units(build: Path) -> list[Unit]:
    units: dict[str, list[Unit]] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        if any(word.endswith("nvcc") for word in words):
            continue
        source = Path(entry["file"])
        names = names_in(source)
        of_target = units.setdefault(words[words.index("-o") + 1].split(".dir/")[0], [])
        unit = next((unit for unit in of_target if not unit.names & names), None)
        if unit is None:
            flags = [word for word in words[1 : words.index("-o")] if KEPT_FLAG.match(word)]
            unit = Unit(flags)
            of_target.append(unit)
        unit.sources.append(source)
        unit.names |= names
    return [unit for of_target in units.values() for unit in of_target]


def check(unit: Unit) -> bool:
    # The last source is the main file, which also tells clang-tidy which settings apply.
    included = [word for source in unit.sources[:-1] for word in ("-include", str(source))]
    language = "-xc" if unit.sources[-1].suffix == ".c" else "-xc++"
    command = ["clang-tidy", "--quiet", str(unit.sources[-1]), "--", language, *unit.flags]
    done = subprocess.run([*command, *included], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        print(done.stdout, done.stderr, flush=True)
    return done.returncode == 0


def main() -> int:
    units = sorted(gather_units(Path(sys.argv[1])), key=lambda unit: -len(unit.sources))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failed = sum(not passed for passed in pool.map(check, units))
    print(f"clang-tidy: {sum(len(unit.sources) for unit in units)} files, {failed} units failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
