"""Anti-aliased bilinear resize and its backward, beside PyTorch, with Pillow and OpenCV noted.

The ratio is to PyTorch. The other two resize the same images one by one; OpenCV's nearest
equivalent is INTER_AREA, which has about half as many taps.
"""

import argparse
import importlib
import itertools
import re
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import torch
from PIL import Image

from harness import Function, Limits, Table, Work, race

from ._resize import LAYOUTS, Case, Resize

SIZES = [
    ((1, 3, 1080, 1920), (224, 224)),
    ((32, 3, 500, 375), (224, 224)),
    ((2, 64, 128, 128), (256, 256)),
    ((4, 256, 64, 64), (32, 32)),
    ((1, 1, 941, 941), (10, 10)),
    ((2, 5, 2001, 33), (77, 101)),
    ((1, 17, 31, 1500), (90, 333)),
    ((1, 3, 224, 224), (613, 700)),
    ((8, 40, 7, 7), (14, 14)),
]
KINDS = [("forward", "f32"), ("backward", "f32"), ("forward", "u8")]
OPENCV = "opencv-python-headless==4.12.0.88"


def opencv() -> ModuleType:
    folder = Path(sys.prefix) / "peers" / OPENCV
    if not folder.exists():
        install = [
            sys.executable,
            "-m",
            "pip",
            "install",
            "--quiet",
            "--no-deps",
            "--target",
        ]
        subprocess.run([*install, folder, OPENCV], check=True)
    sys.path.append(str(folder))
    return importlib.import_module("cv2")


def image_libraries(resize: Resize, cv2: ModuleType) -> list[Function]:
    arrays = [image.permute(1, 2, 0).numpy() for image in resize.x]
    images, size = [Image.fromarray(array) for array in arrays], resize.case.size[::-1]
    return [
        Function(
            "Pillow",
            lambda: [x.resize(size, Image.Resampling.BILINEAR) for x in images],
        ),
        Function(
            "OpenCV",
            lambda: [cv2.resize(x, size, interpolation=cv2.INTER_AREA) for x in arrays],
        ),
    ]


def run(arguments: argparse.Namespace) -> None:
    cv2 = opencv()
    cv2.setNumThreads(arguments.threads)
    torch.set_num_threads(arguments.threads)
    table = Table(["Plait", "PyTorch"], 58)
    with Limits(arguments.threads) as limits:
        for (direction, dtype), layout, (shape, size) in itertools.product(KINDS, LAYOUTS, SIZES):
            case = Case(shape, size, dtype, layout, direction)
            if not re.search(arguments.only, str(case)):
                continue
            resize = Resize(case, "cpu")
            call = resize.with_plait(nthr=arguments.threads)
            contenders = [
                Function("Plait", call),
                Function("PyTorch", resize.with_pytorch()),
            ]
            result = race(contenders, arguments.seconds, limits, Work(bytes=resize.bytes))
            group, note = f"{direction} {dtype}", resize.disagreement(call())
            if dtype == "u8" and layout == "channels-last" and shape[1] == 3:
                group += " channels-last RGB"
                others = race(image_libraries(resize, cv2), arguments.seconds).seconds
                note += ", ".join(f"{name} {time * 1e3:.3g} ms" for name, time in others.items())
            table.add(str(case), result, group, note)
    table.summarise()
