"""The least time in which this machine could do a case."""

from dataclasses import dataclass

from .process import Process


@dataclass(frozen=True)
class Work:
    """Arithmetic operations, a multiply-add counting two, and bytes that must be touched."""

    operations: float = 0
    bytes: int = 0
    dtype: str = "f32"


class Limits(Process):
    def __init__(self, threads: int) -> None:
        super().__init__("limits", {"threads": threads}, OMP_PROC_BIND="spread")

    def seconds_for(self, work: Work) -> float:
        """Measured anew on each call, with the bytes in whichever cache holds that many."""
        self.resume()
        rate = max(self.ask(kind) for kind in ("f32", "bf16" if work.dtype == "bf16" else "f32"))
        seconds = work.operations / rate
        if work.bytes:
            seconds = max(seconds, work.bytes / self.ask(f"read {work.bytes}"))
        self.pause()
        return float(seconds)
