"""A program of benchmarks/native that answers requests, and is stopped between them."""

import json
import os
import signal
import subprocess
from pathlib import Path
from typing import Any, Self

PROGRAMS = Path(__file__).parents[2] / "build" / "release" / "bin"


class Unavailable(Exception):
    """A contender cannot run a case."""


class Process:
    def __init__(self, name: str, request: dict[str, Any], **environment: str) -> None:
        self._child = subprocess.Popen(
            [PROGRAMS / f"bench_{name}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "OMP_NUM_THREADS": str(request["threads"]), **environment},
        )
        self.pid = self._child.pid
        try:
            self.facts: dict[str, Any] = self.ask(json.dumps(request))
        except BaseException:
            self.close()
            raise
        self.pause()

    def ask(self, line: str) -> Any:
        assert self._child.stdin and self._child.stdout
        print(line, file=self._child.stdin, flush=True)
        reply = self._child.stdout.readline()
        if not reply or reply.startswith("error: "):
            raise Unavailable(reply.removeprefix("error: ").strip() or "it crashed")
        return json.loads(reply)

    def pause(self) -> None:
        """Keeps its idle threads from spinning through another contender's turn."""
        self._child.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._child.send_signal(signal.SIGCONT)

    def close(self) -> None:
        self._child.kill()
        self._child.communicate()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
