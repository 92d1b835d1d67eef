"""What the back end did with each graph."""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

from .. import _native
from .._plan import Format


class LeftOp(NamedTuple):
    op: str
    node: str
    reason: str


class CompiledPartition:
    def __init__(self, runner: _native.Runner) -> None:
        self._runner = runner

    def explain(self, format: Format = "text") -> str:
        """The steps, nthr and scratchpad; with dynamic shapes, those of the last call."""
        return self._runner.last_plan.explain(format)

    def profile(self, format: Format = "text") -> str:
        """The last call's step times. Needs `options={"profile": True}`."""
        return self._runner.profile(format)


@dataclasses.dataclass
class Report:
    partitions: list[CompiledPartition] = dataclasses.field(default_factory=list)
    left_to_pytorch: list[LeftOp] = dataclasses.field(default_factory=list)
    input_updates: list[str] = dataclasses.field(default_factory=list)
    """The ops with which PyTorch stores results into inputs, since plans never write to those."""
    compile_seconds: float = 0.0
    """Spent translating and compiling, without PyTorch's tracing."""

    def __str__(self) -> str:
        lines = [
            f"{len(self.partitions)} partitions, {len(self.left_to_pytorch)} ops left to PyTorch"
        ]
        return "\n".join(
            lines + [f"  {op} ({node}): {reason}" for op, node, reason in self.left_to_pytorch]
        )


active_reports: list[Report] = []


@contextlib.contextmanager
def report() -> Iterator[Report]:
    """Records the graphs that are compiled inside the block, which is on a model's first call."""
    record = Report()
    active_reports.append(record)
    try:
        yield record
    finally:
        active_reports[:] = [other for other in active_reports if other is not record]
