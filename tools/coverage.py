"""Usage: coverage.py BUILD LUAC LEAST_PERCENT

Adds up what gcov and the line hook recorded in BUILD, and lists the lines that never ran in BUILD/missed.txt.
A line that is compiled for several instruction sets or element types counts once.
"""

import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def c_lines(build):
    ran = defaultdict(bool)
    for record in output_of("gcov", "--json-format", "--stdout", *build.rglob("*.gcno")).splitlines():
        for file in json.loads(record)["files"]:
            if file["file"].startswith("src/"):
                for line in file["lines"]:
                    ran[file["file"], line["line_number"]] |= line["count"] > 0
    return ran


def lua_lines(build, luac):
    seen = set((build / "lines.log").read_text().split())
    ran = {}
    for path in Path("lua/statepack").rglob("*.lua"):
        # The compiler closes every function with a return, whether or not anything leads to it.
        for function in output_of(luac, "-p", "-l", path).split("\n\n"):
            for line, opcode in re.findall(r"^\t\d+\t\[(\d+)\]\t(\w+)", function, re.MULTILINE)[:-1]:
                if opcode not in ("VARARGPREP", "JMP", "CLOSE"):
                    ran[str(path), int(line)] = f"{path}:{line}" in seen
    return ran


def report(folder, ran):
    counted = [hit for (path, _), hit in ran.items() if path.startswith(folder)]
    percent = 100 * sum(counted) / len(counted)
    print(f"{folder:14}{sum(counted):6} of{len(counted):6} lines {percent:6.1f}%")
    return percent


def main(build, luac, least):
    ran = {**c_lines(build), **lua_lines(build, luac)}
    missed = sorted(place for place, hit in ran.items() if not hit)
    (build / "missed.txt").write_text(
        "".join(f"{path}:{n}: {Path(path).read_text().splitlines()[n - 1].strip()}\n" for path, n in missed)
    )
    for folder in sorted({f"{Path(path).parent}/" for path, _ in ran if path.startswith("src/")}):
        report(folder, ran)
    totals = [report("src/", ran), report("lua/", ran)]
    print(f"The lines that never ran are in {build / 'missed.txt'}")
    if min(totals) < least:
        sys.exit(f"Coverage is below {least}%")


main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
