"""What a row reports: our figure, what it is held against, and the target."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Rate:
    """One server's runs in a race."""

    runs: Sequence[float]
    cpu_microseconds: float

    @property
    def per_second(self) -> float:
        return statistics.median(self.runs)

    def __str__(self) -> str:
        spread = f"{min(self.runs):,.0f} to {max(self.runs):,.0f}"
        return f"{self.per_second:,.0f}/s ({spread}), {self.cpu_microseconds:,.1f} µs of CPU each"


@dataclass(frozen=True)
class Figure:
    """The target bounds `ours / theirs`, or with nothing to compare, `ours` itself."""

    what: str
    unit: str
    ours: float
    theirs: float | None = None
    against: str = ""
    at_least: float | None = None
    at_most: float | None = None
    rates: Mapping[str, Rate] = field(default_factory=dict)

    @property
    def score(self) -> float:
        return self.ours if self.theirs is None else self.ours / self.theirs

    @property
    def met(self) -> bool:
        too_low = self.at_least is not None and self.score < self.at_least
        return not (too_low or (self.at_most is not None and self.score > self.at_most))

    def __str__(self) -> str:
        line = f"{self.what}: {self.ours:,.2f} {self.unit}"
        if self.theirs is not None:
            line += f", {self.score:.2f}x {self.against} ({self.theirs:,.1f})"
        for words, bound in (("at least", self.at_least), ("at most", self.at_most)):
            if bound is not None:
                unit = f" {self.unit}" if self.theirs is None else "x"
                line += f"; target {words} {bound:g}{unit}: {'met' if self.met else 'MISSED'}"
        return "\n".join([line, *(f"    {name}: {rate}" for name, rate in self.rates.items())])


def speedup(what: str, rates: Mapping[str, Rate], against: str, at_least: float | None) -> Figure:
    """The requests per second of the contender named `infermux`, over those of `against`."""
    ours, theirs = rates["infermux"].per_second, rates[against].per_second
    return Figure(what, "requests/s", ours, theirs, against, at_least=at_least, rates=rates)
