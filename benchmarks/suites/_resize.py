"""Anti-aliased bilinear resizes, as Plait and PyTorch each run them, on any device."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

import plait

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "u8": torch.uint8}
LAYOUTS = {"planar": torch.contiguous_format, "channels-last": torch.channels_last}


@dataclass(frozen=True)
class Case:
    shape: tuple[int, int, int, int]
    size: tuple[int, int]
    dtype: str
    layout: str
    direction: str

    def __str__(self) -> str:
        sizes = ["x".join(map(str, extents)) for extents in (self.shape, self.size)]
        return f"{self.direction} {self.dtype} {self.layout} {sizes[0]} to {sizes[1]}"


class Resize:
    def __init__(self, case: Case, device: str) -> None:
        def image(shape: tuple[int, ...]) -> torch.Tensor:
            values = torch.rand(shape, device=device).mul_(255).to(DTYPES[case.dtype])
            return values.contiguous(memory_format=LAYOUTS[case.layout])

        self.case = case
        self.x, self.y = image(case.shape), image((*case.shape[:2], *case.size))
        self.bytes = self.x.nbytes + self.y.nbytes

    def with_plait(self, **options: str | int) -> Callable[[], torch.Tensor]:
        forward = self.case.direction == "forward"
        inputs, result = ([self.x], self.y) if forward else ([self.x, self.y], self.x)
        graph = plait.Graph()
        values = [
            graph.input(f"input{i}", self.case.dtype, tensor.shape, tensor.stride())
            for i, tensor in enumerate(inputs)
        ]
        value = graph.op(
            "Interpolate" if forward else "InterpolateBackward",
            *values,
            mode="bilinear",
            antialias=True,
            sizes=self.case.size,
            data_format="NCX",
        )
        graph.output(value, shape=result.shape, strides=result.stride())
        plan = graph.compile("omp", **options)
        return lambda: plan(*inputs)[0]

    def with_pytorch(self) -> Callable[[], torch.Tensor]:
        case, aten = self.case, torch.ops.aten
        if case.direction == "forward":
            return lambda: aten._upsample_bilinear2d_aa(self.x, case.size, False)
        return lambda: aten._upsample_bilinear2d_aa_backward(self.y, case.size, case.shape, False)

    def expected(self) -> torch.Tensor:
        """PyTorch's result in f32, for the first image."""
        case, aten = self.case, torch.ops.aten
        if case.direction == "forward":
            result = aten._upsample_bilinear2d_aa(self.x[:1].float().cpu(), case.size, False)
        else:
            gradient, shape = self.y[:1].float().cpu(), (1, *case.shape[1:])
            result = aten._upsample_bilinear2d_aa_backward(gradient, case.size, shape, False)
        return torch.Tensor(result)

    def disagreement(self, actual: torch.Tensor) -> str:
        expected = self.expected()
        error = float((actual[:1].float().cpu() - expected).abs().max() / expected.abs().max())
        return (
            "" if error < (1e-4 if self.case.dtype == "f32" else 8e-3) else f"WRONG by {error:.1e}"
        )
