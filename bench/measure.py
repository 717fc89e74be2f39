"""Timing two ways of doing the same work, and printing how they compare."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

Work = Callable[[], str]

WARM_UP_ROUNDS = 2
HEADING = (
    "| Work | sandboxed, p50 | p99 | Baseline | p50 | p99 | Ratio | Target |\n"
    "| --- | --: | --: | --- | --: | --: | --: | --- |"
)


@dataclass
class Options:
    binary: Path
    humaneval: Path | None
    scale: float

    def rounds(self, usual: int) -> int:
        return max(1, round(usual * self.scale))


def percentile(samples: Sequence[float], rank: float) -> float:
    return sorted(samples)[math.ceil(len(samples) * rank / 100) - 1]


def figure(value: float) -> str:
    """Three significant digits, with no exponent."""
    decimals = max(0, 2 - math.floor(math.log10(abs(value)))) if value else 0
    return f"{value:,.{decimals}f}"


@dataclass
class Comparison:
    work: str
    ours: Sequence[float]
    baseline_name: str
    baseline: Sequence[float]
    at_most: float | None = None
    at_least: float | None = None
    unit: str = "ms"

    def columns(self, samples: Sequence[float]) -> list[str]:
        p50, p99 = (f"{figure(percentile(samples, rank))} {self.unit}" for rank in (50, 99))
        return [p50, p99 if len(samples) > 1 else ""]

    def __str__(self) -> str:
        ratio = percentile(self.ours, 50) / percentile(self.baseline, 50)
        target = ""
        if self.at_most is not None:
            target = f"≤ {self.at_most:g}×, {'met' if ratio <= self.at_most else '**missed**'}"
        if self.at_least is not None:
            target = f"≥ {self.at_least:g}×, {'met' if ratio >= self.at_least else '**missed**'}"
        cells = [self.work, *self.columns(self.ours), self.baseline_name]
        cells += [*self.columns(self.baseline), f"{figure(ratio)}×", target]
        return f"| {' | '.join(cells)} |"


def timed(work: Work, want: str) -> float:
    """In milliseconds. Only a right answer counts."""
    began = time.perf_counter()
    got = work()
    elapsed = time.perf_counter() - began
    if got != want:
        raise RuntimeError(f"wanted {want!r}, got {got!r}")
    return elapsed * 1000


def pause() -> None:
    """Both sides tear down in the background, which should not be charged to the other."""
    time.sleep(0.015)


def interleave(
    ours: Work, baseline: Work, want: str, rounds: int, settle: Callable[[], None] = pause
) -> tuple[list[float], list[float]]:
    """Takes turns, so that whatever else the machine does falls on both alike."""
    samples: tuple[list[float], list[float]] = ([], [])
    for _ in range(WARM_UP_ROUNDS + rounds):
        for work, times in zip((ours, baseline), samples, strict=True):
            settle()
            times.append(timed(work, want))
    return samples[0][WARM_UP_ROUNDS:], samples[1][WARM_UP_ROUNDS:]


def together(workers: Sequence[Callable[[], float]]) -> list[float]:
    with ThreadPoolExecutor(len(workers)) as pool:
        return [future.result() for future in [pool.submit(worker) for worker in workers]]
