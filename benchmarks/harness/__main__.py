"""The command line of benchmarks/run."""

import argparse
import ast
import importlib
import os
import sys
from pathlib import Path

SUITES = Path(__file__).parent.parent / "suites"


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run", description="Runs a benchmark suite.")
    commands = parser.add_subparsers(dest="suite")
    words = sys.argv[1:]
    if not words or (words[0].startswith("-") and words[0] not in ("-h", "--help")):
        words.insert(0, "attention")
    for path in sorted(SUITES.glob("[a-z]*.py")):
        summary = ast.get_docstring(ast.parse(path.read_text())) or ""
        command = commands.add_parser(path.stem, help=summary.split("\n")[0], description=summary)
        if path.stem != words[0]:
            continue  # Importing a suite may load a whole framework.
        suite = importlib.import_module(f"suites.{path.stem}")
        command.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
        command.add_argument(
            "--seconds", type=float, default=0.5, help="to time each contender on each case"
        )
        command.add_argument("--only", default="", help="run the cases that match this pattern")
        command.set_defaults(run=suite.run)
        if hasattr(suite, "add_arguments"):
            suite.add_arguments(command)
    arguments = parser.parse_args(words)
    arguments.run(arguments)


main()
