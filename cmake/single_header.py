#!/usr/bin/env python3
"""Prints all of <warpweft/warpweft.hpp> as one file, for every back end."""

import argparse
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INCLUDE = re.compile(r"\s*#\s*include\s*<(warpweft/[^>]+)>")
CONDITIONAL = re.compile(r"\s*#\s*(if|el|endif)")


def expand(header, branches):
    """Yields the lines of a header, with ours in place of their #include lines.

    `branches` has, for each #if that is open, the headers that were written inside it. One that was written only in
    a branch that has ended may never have been compiled, so it is written again; its guard makes that harmless.
    """
    if any(header in branch for branch in branches):
        return
    branches[-1].add(header)
    guard = re.sub(r"\W", "_", header).upper()
    yield from (f"#ifndef {guard}", f"#define {guard}")
    for line in (ROOT / "include" / header).read_text(encoding="utf-8").splitlines():
        if included := INCLUDE.match(line):
            yield from expand(included[1], branches)
            continue
        if conditional := CONDITIONAL.match(line):
            if conditional[1] != "if":
                branches.pop()
            if conditional[1] != "endif":
                branches.append(set())
        if line != "#pragma once":
            yield line
    yield f"#endif  // {guard}"


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    licence = [f"// {line}".rstrip() for line in (ROOT / "LICENSE").read_text(encoding="utf-8").splitlines()]
    lines = ["// warpweft in one file, made by cmake/single_header.py.", "//", *licence]
    lines += expand("warpweft/warpweft.hpp", [set()])
    sys.stdout.buffer.write("\n".join([*lines, ""]).encode())


if __name__ == "__main__":
    main()
