"""Times whole processes, and holds what every group of comparisons shares."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from traits import Traits

REPOSITORY = Path(__file__).resolve().parents[2]

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Setup:
    hostcap: Path
    work: Path
    """A scratch directory."""
    hosts: int
    runs: int
    nodes: int
    """The size of a cluster with VMs."""
    watched_nodes: int
    mixes: Sequence[Traits]
    """The varied clusters to measure. Without any, each group takes its own."""
    commands: Sequence[str]
    """The commands to measure on varied clusters."""
    keeps_inputs: bool


@dataclass(frozen=True)
class Row:
    work: str
    ours: str
    peer: str
    result: str
    goal: str
    met: bool | None
    """None when the row has no goal, or could not be measured here."""


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    mebibytes: float

    def __str__(self) -> str:
        return f"{duration(self.seconds)} ({duration(self.cpu_seconds)} CPU), {self.mebibytes:.1f} MiB"


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1000:.{0 if seconds >= 0.02 else 1}f} ms"


def answered(command: Command) -> tuple[int, ...]:
    """The exit codes that are no failure: these commands exit 1 for a no or an unknown."""
    return (0, 1) if {"capacity", "check", "diff", "drain"} & set(command) else (0,)


def output(command: Command) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode not in answered(command):
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


def costs(runs: int, *commands: Command) -> list[Cost]:
    """Median times after a warm-up. The commands take turns, so a change in load hits all."""
    memory = [peak_mebibytes(command) for command in commands]
    rounds = [[times(command) for command in commands] for _ in range(runs)]
    return [
        Cost(
            statistics.median(wall for wall, _ in samples),
            statistics.median(cpu for _, cpu in samples),
            mebibytes,
        )
        for samples, mebibytes in zip(zip(*rounds, strict=True), memory, strict=True)
    ]


def times(command: Command) -> tuple[float, float]:
    words = [str(word) for word in command]
    quiet = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_WRONLY, 0) for fd in (1, 2)]
    start = time.perf_counter()
    _, status, usage = os.wait4(os.posix_spawnp(words[0], words, os.environ, file_actions=quiet), 0)
    wall = time.perf_counter() - start
    if os.waitstatus_to_exitcode(status) not in answered(command):
        raise SystemExit(f"{' '.join(words)} failed")
    return wall, usage.ru_utime + usage.ru_stime


def peak_mebibytes(command: Command) -> float:
    # A child inherits its parent's peak, so a small parent has to measure it.
    with tempfile.NamedTemporaryFile("r") as report:
        times(["time", "--quiet", "-f", "%M", "-o", report.name, *command])
        return int(report.read()) / 1024
