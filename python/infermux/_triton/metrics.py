"""A model's own metrics. They are kept in the worker, and read when the server is scraped."""

from __future__ import annotations

import bisect
import itertools
import re
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from weakref import WeakValueDictionary

from .errors import TritonModelException

_KINDS = ("counter", "gauge", "histogram")
_NAME = re.compile(r"[a-zA-Z_:][a-zA-Z0-9_:]*")
_LABEL = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]*")

_lock = threading.RLock()
#: As in Triton, a family or a metric leaves the page with the last reference to it.
_families: WeakValueDictionary[str, MetricFamily] = WeakValueDictionary()


class Metric:
    """One series. Those of the same family and labels are one object."""

    def __init__(self, family: MetricFamily, labels: tuple[str, ...], buckets: Sequence[float]) -> None:
        self._family = family
        self._labels = labels
        self._bounds = [float(bound) for bound in buckets if bound != float("inf")]
        self._counts = [0] * (len(self._bounds) + 1)
        self._value = 0.0
        self._set_at: int | None = None

    def increment(self, value: float) -> None:
        self._require("increment", MetricFamily.COUNTER, MetricFamily.GAUGE)
        if value < 0 and self._family._kind == MetricFamily.COUNTER:
            raise TritonModelException("a counter can only be incremented by a non-negative value")
        with _lock:
            self._value += float(value)

    def set(self, value: float) -> None:
        self._require("set", MetricFamily.GAUGE)
        with _lock:
            self._value, self._set_at = float(value), time.time_ns() // 1_000_000

    def observe(self, value: float) -> None:
        self._require("observe", MetricFamily.HISTOGRAM)
        with _lock:
            self._counts[bisect.bisect_left(self._bounds, value)] += 1
            self._value += float(value)

    def value(self) -> float:
        self._require("value", MetricFamily.COUNTER, MetricFamily.GAUGE)
        return self._value

    def _require(self, method: str, *kinds: int) -> None:
        if self._family._kind not in kinds:
            raise TritonModelException(f"a {_KINDS[self._family._kind]} does not support {method}()")

    def _lines(self) -> Iterator[str]:
        if self._family._kind != MetricFamily.HISTOGRAM:
            # The server adds up its workers' series, but of those with a time it takes the latest.
            yield f"{self._series('')} {self._value!r} {self._set_at or ''}"
            return
        bounds = [f'le="{bound:.15g}"' for bound in self._bounds] + ['le="+Inf"']
        for bound, count in zip(bounds, itertools.accumulate(self._counts)):
            yield f"{self._series('_bucket', bound)} {count}"
        yield f"{self._series('_sum')} {self._value!r}"
        yield f"{self._series('_count')} {sum(self._counts)}"

    def _series(self, suffix: str, *more: str) -> str:
        labels = ",".join(self._labels + more)
        return self._family._name + suffix + (f"{{{labels}}}" if labels else "")


_Metric = Metric


class MetricFamily:
    COUNTER, GAUGE, HISTOGRAM = range(3)

    _name: str
    _description: str
    _kind: int
    _metrics: WeakValueDictionary[tuple[str, ...], _Metric]

    def __new__(cls, name: str, description: str, kind: int) -> MetricFamily:
        if not _NAME.fullmatch(name) or kind not in range(len(_KINDS)):
            raise TritonModelException(f"{name!r} of kind {kind!r} is not a valid metric family")
        with _lock:
            family = _families.get(name)
            if family is None:
                family = _families[name] = super().__new__(cls)
                family._name, family._description, family._kind = name, description, kind
                family._metrics = WeakValueDictionary()
        if family._kind != kind:
            raise TritonModelException(
                f"the metric family '{name}' exists already, as a {_KINDS[family._kind]}"
            )
        return family

    def Metric(
        self, labels: Mapping[str, str] | None = None, buckets: Sequence[float] | None = None
    ) -> _Metric:
        if (buckets is None) == (self._kind == self.HISTOGRAM):
            raise TritonModelException("a histogram, and no other kind of metric, takes buckets")
        if buckets is not None and list(buckets) != sorted(set(buckets)):
            raise TritonModelException("a histogram's buckets must be strictly ascending")
        key = tuple(_label(name, value) for name, value in sorted((labels or {}).items()))
        with _lock:
            return self._metrics.setdefault(key, _Metric(self, key, [] if buckets is None else buckets))


def _label(name: str, value: str) -> str:
    if not _LABEL.fullmatch(name):
        raise TritonModelException(f"{name!r} is not a valid label name")
    return '{}="{}"'.format(name, _escaped(str(value)).replace('"', '\\"'))


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace("\n", "\\n")


def page() -> str:
    lines = []
    with _lock:
        for family in list(_families.values()):
            lines.append(f"# HELP {family._name} {_escaped(family._description)}")
            lines.append(f"# TYPE {family._name} {_KINDS[family._kind]}")
            for metric in list(family._metrics.values()):
                lines += metric._lines()
    return "\n".join(lines)
