"""What can be timed: Plait, its command or oneDNN Graph on a graph file, or a Python function."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from .process import PROGRAMS, Process, Unavailable

__all__ = ["Command", "Contender", "Function", "OneDnn", "Plait", "Unavailable"]


class Contender(Protocol):
    name: str
    pid: int

    def resume(self) -> None: ...
    def pause(self) -> None: ...
    def time(self, runs: int) -> float:
        """The seconds that this many runs take."""


class Function:
    def __init__(self, name: str, function: Callable[[], object]) -> None:
        self.name, self.pid, self._function = name, os.getpid(), function

    def resume(self) -> None:
        pass

    def pause(self) -> None:
        time.sleep(0.005)  # Until its threads stop spinning.

    def time(self, runs: int) -> float:
        function, start = self._function, time.perf_counter()
        for _ in range(runs):
            function()
        return time.perf_counter() - start


class GraphProcess(Process):
    """`facts` has compile_ms, scratchpad_bytes and steps."""

    name: str

    def time(self, runs: int) -> float:
        return float(self.ask(str(runs)))

    def save_outputs(self) -> None:
        """Writes each to ID.plait or ID.onednn in the folder, laid out by its strides."""
        self.resume()
        self.time(1)
        self.time(0)
        self.pause()


class Plait(GraphProcess):
    """Inputs that the safetensors file `inputs` lacks are seeded as `plait run` seeds them."""

    def __init__(
        self,
        graph: Path,
        threads: int,
        runtime: str = "threadpool",
        inputs: str = "",
        options: dict[str, str] | None = None,
        name: str = "Plait",
        shares_inputs: bool = True,
    ) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="plait-benchmark-")
        self.name, self.folder = name, Path(self._folder.name)
        self.request = {"graph": str(graph), "threads": threads, "folder": str(self.folder)}
        own = {"runtime": runtime, "inputs": inputs, "options": options or {}}
        super().__init__("plait", {**self.request, **own, "shares_inputs": shares_inputs})

    def resume(self) -> None:
        # As oneDNN's are. Unpinned, stopped threads can wake on one core and share it for a turn.
        cores = sorted(os.sched_getaffinity(0))
        threads = sorted(int(task.name) for task in Path(f"/proc/{self.pid}/task").iterdir())
        for index, thread in enumerate(threads):
            os.sched_setaffinity(thread, {cores[index * len(cores) // len(threads)]})
        super().resume()

    def close(self) -> None:
        super().close()
        self._folder.cleanup()


class Command:
    """The plait command, which is started anew for each sample and reports its own median."""

    def __init__(self, graph: Path, threads: int, runtime: str) -> None:
        self.name, self.pid = "Plait", os.getpid()
        options = ["--threads", str(threads), "--runtime", runtime, "--seconds", "0.005", "--json"]
        self._words = [str(PROGRAMS / "plait"), "bench", str(graph), *options]

    def resume(self) -> None:
        pass

    def pause(self) -> None:
        pass

    def time(self, runs: int) -> float:
        return runs * float(json.loads(subprocess.check_output(self._words))["median_ms"]) / 1e3


class OneDnn(GraphProcess):
    """oneDNN Graph's OpenMP build, constant cache on, with the graph and inputs of `plait`."""

    def __init__(self, plait: Plait) -> None:
        self.name = "oneDNN"
        library = Path(os.environ["PLAIT_ONEDNN_PEER"]) / "lib" / "libdnnl.so.3"
        request = {**plait.request, "outputs": plait.facts["outputs"]}
        # Unpinned, its spinning threads can wake on one core and wait out whole time slices.
        super().__init__("onednn", request, LD_PRELOAD=str(library), OMP_PROC_BIND="spread")
