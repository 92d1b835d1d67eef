"""Draws the README's chart from the saved output of benchmark suites, each named for its suite.

python benchmarks/chart.py attention.txt graphs.txt > docs/ratios.svg
"""

import math
import re
import sys
from html import escape
from pathlib import Path

SUMMARY = re.compile(r"^(.+): geometric mean ([\d.]+)x", re.MULTILINE)
ROW, LEFT, PER_DOUBLING = 22, 330, 90


def bars() -> list[tuple[str, float]]:
    """One for each group of each suite, or for the whole of a suite that has no groups."""
    found = []
    for path in map(Path, sys.argv[1:]):
        groups = SUMMARY.findall(path.read_text())
        for group, ratio in [entry for entry in groups if entry[0] != "all"] or groups:
            label = path.stem.replace("_", " ") + ("" if group == "all" else f": {group}")
            found.append((label, float(ratio)))
    return found


def main() -> None:
    rows = bars()
    width = LEFT + PER_DOUBLING * math.ceil(math.log2(max(ratio for _, ratio in rows))) + 60
    height = ROW * (len(rows) + 2)
    print(f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"', end=" ")
    print('font-family="sans-serif" font-size="13">')
    print('<rect width="100%" height="100%" fill="white"/>')
    print('<text x="10" y="17" font-weight="bold">', end="")
    print("Times faster than the best peer (geometric mean, log scale)</text>")
    for index, (label, ratio) in enumerate(rows):
        top, length = ROW * (index + 1.5), PER_DOUBLING * math.log2(ratio)
        print(f'<text x="10" y="{top + 13}">{escape(label)}</text>')
        print(f'<rect x="{LEFT + min(length, 0):.0f}" y="{top}" width="{abs(length):.0f}"', end=" ")
        print('height="16" fill="#2a6fb0"/>')
        print(f'<text x="{LEFT + max(length, 0) + 6:.0f}" y="{top + 13}">{ratio:.2f}x</text>')
    print(f'<path d="M{LEFT} {ROW * 1.25}V{height}" stroke="black"/></svg>')


if __name__ == "__main__":
    main()
