"""Any graph files, or folders of them, beside oneDNN Graph, comparing the results too."""

import argparse
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness import OneDnn, Plait, Table, Unavailable, race

STORAGE = {"f32": "f4", "f16": "f2", "bf16": "u2", "s64": "i8", "s32": "i4", "s8": "i1"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", type=Path)
    parser.add_argument("--inputs", default="", help="a safetensors file; the rest are seeded")
    parser.add_argument(
        "--outputs", type=Path, help="a folder for oneDNN's results, as safetensors"
    )
    parser.add_argument("--runtime", default="threadpool")
    parser.add_argument("--option", action="append", default=[], metavar="NAME=VALUE")


def read(path: Path, port: dict[str, Any]) -> NDArray[np.float32]:
    dtype = port["dtype"]
    raw = np.fromfile(path, STORAGE.get(dtype, "u1"))
    if dtype == "bf16":
        raw = (raw.astype("u4") << 16).view("f4")
    elif dtype.startswith("f8"):  # Both widen by moving their fields into an f16's.
        wide = raw.astype("u2")
        moved = wide << 8 if dtype == "f8_e5m2" else (wide & 128) << 8 | (wide & 127) << 7
        raw = moved.view("f2").astype("f4") * (1 if dtype == "f8_e5m2" else 256)
    strides = [stride * raw.itemsize for stride in port["stride"]]
    return np.lib.stride_tricks.as_strided(raw, port["shape"], strides).astype("f4", order="C")


def compare(plait: Plait, peer: OneDnn, keep: Path | None) -> float:
    """The largest difference, as a share of the output's largest finite magnitude."""
    plait.save_outputs()
    peer.save_outputs()
    worst, results = 0.0, {}
    for key, port in plait.facts["outputs"].items():
        ours = read(plait.folder / f"{key}.plait", port)
        results[key] = theirs = read(plait.folder / f"{key}.onednn", port)
        unequal = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
        gap = np.nan_to_num(np.abs(ours[unequal] - theirs[unequal]), nan=np.inf).max(initial=0)
        scale = np.abs(theirs).max(initial=1e-30, where=np.isfinite(theirs))
        worst = max(worst, float(gap) / float(scale))
    if keep:
        from safetensors.numpy import save_file

        keep.parent.mkdir(parents=True, exist_ok=True)
        save_file(results, keep)
    return worst


def run(arguments: argparse.Namespace) -> None:
    files = [
        file
        for path in arguments.paths
        for file in (sorted(path.rglob("*.json")) if path.is_dir() else [path])
        if re.search(arguments.only, str(file))
    ]
    options = dict(option.split("=", 1) for option in arguments.option)
    table = Table(["Plait", "oneDNN"], max((len(file.stem) for file in files), default=0))
    for file in files:
        with ExitStack() as stack:
            try:
                plait = stack.enter_context(
                    Plait(file, arguments.threads, arguments.runtime, arguments.inputs, options)
                )
            except Unavailable as reason:
                print(f"{file.stem}: Plait: {reason}")
                continue
            try:
                peer = stack.enter_context(OneDnn(plait))
                result = race([plait, peer], arguments.seconds)
                keep = arguments.outputs and arguments.outputs / f"{file.stem}.safetensors"
                note = f"differs by {compare(plait, peer, keep):.1e}"
            except Unavailable as reason:
                result, note = race([plait], arguments.seconds), f"oneDNN: {reason}"
            table.add(file.stem, result, file.parent.name, note)
    table.summarise()
