"""Stands in for jsrun, flux and srun. It takes only flags that their manuals have.

Usage: stand_in.py LAUNCHER ARGUMENTS...   It prints what they ask for, then runs the program:
under mpiexec or, if STAND_IN_HELP is set, once and only as far as its --help.
"""

import argparse
import json
import os
import re
import shlex
import sys

name, *arguments = sys.argv[1:]
if arguments == ["--version"]:
    sys.exit(0)
parser = argparse.ArgumentParser(name, allow_abbrev=False)
parser.add_argument("-n", type=int, required=True)
parser.add_argument("-c", type=int, default=1)
if name == "jsrun":
    for flag, default in (("-a", 1), ("-g", 0), ("-r", None)):
        parser.add_argument(flag, type=int, default=default)
    parser.add_argument("-b", type=lambda text: re.fullmatch(r"none|rs|packed:\d+", text)[0])
    parser.add_argument("-d", choices=["packed", "cyclic"])
    parser.add_argument("-l", choices=["gpu-cpu", "cpu-cpu"])
    parser.add_argument("--smpiargs")
else:
    parser.add_argument("-N", type=int)
    parser.add_argument("--gpus-per-task", dest="g", type=int, default=0)
if name == "flux":
    assert arguments.pop(0) == "run"
    parser.add_argument("-o", choices=["gpu-affinity=per-task"])
if name == "srun":
    for flag in ("--kill-on-bad-exit", "--gpu-bind", "--cpu-bind"):
        parser.add_argument(flag)
parser.add_argument("program", nargs=argparse.REMAINDER)
asked = parser.parse_args(arguments)

each = asked.a if name == "jsrun" else 1  # jsrun's other counts are of a resource set
if name == "jsrun" and asked.r:
    assert asked.n % asked.r == 0
    assert asked.r * asked.c <= 42
    assert asked.r * asked.g <= 6
nodes = (asked.r and asked.n // asked.r) if name == "jsrun" else asked.N
job = {"ranks": asked.n * each, "nodes": nodes, "cores": asked.c / each, "gpus": asked.g / each}
print(json.dumps(job), flush=True)
if os.environ.get("STAND_IN_HELP"):
    words = [*asked.program, "--help"]
else:
    words = [*shlex.split(os.environ["STAND_IN_MPIEXEC"]), "-n", str(job["ranks"]), *asked.program]
os.execvp(words[0], words)
