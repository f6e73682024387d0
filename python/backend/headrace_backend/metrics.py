from __future__ import annotations

import enum
import itertools
from collections.abc import Iterable

from .errors import TritonModelException
from .link import link

_numbers = itertools.count()


class MetricKind(enum.IntEnum):
    COUNTER = 0
    GAUGE = 1
    HISTOGRAM = 2


class _Metric:
    """The server keeps its value, which instances share, and reports it while any holds it."""

    def __init__(self, family: MetricFamily, labels: dict[str, str], buckets: list[float]) -> None:
        self._family, self._number = family, next(_numbers)
        described = {"name": family.name, "description": family.description, "kind": family.kind}
        link.ask(
            {
                "op": "add_metric",
                "number": self._number,
                "labels": labels,
                "buckets": buckets,
                **described,
            }
        )

    def increment(self, value: float) -> None:
        if self._family.kind == MetricKind.COUNTER and not value >= 0:
            raise TritonModelException(f"a counter cannot change by {value}")
        self._change("increment", value, MetricKind.COUNTER, MetricKind.GAUGE)

    def set(self, value: float) -> None:
        self._change("set", value, MetricKind.GAUGE)

    def observe(self, value: float) -> None:
        self._change("observe", value, MetricKind.HISTOGRAM)

    def value(self) -> float:
        self._require("value", MetricKind.COUNTER, MetricKind.GAUGE)
        return float(link.ask({"op": "read_metric", "number": self._number})["value"])

    def _require(self, method: str, *kinds: MetricKind) -> None:
        if self._family.kind not in kinds:
            raise TritonModelException(f"a {self._family.kind.name.lower()} has no {method}()")

    def _change(self, how: str, value: float, *kinds: MetricKind) -> None:
        self._require(how, *kinds)
        link.send(
            {"op": "change_metric", "number": self._number, "how": how, "value": float(value)}
        )

    def __del__(self) -> None:
        link.send_later({"op": "drop_metric", "number": self._number})


class MetricFamily:
    COUNTER = MetricKind.COUNTER
    GAUGE = MetricKind.GAUGE
    HISTOGRAM = MetricKind.HISTOGRAM

    def __init__(self, name: str, description: str, kind: MetricKind) -> None:
        self.name, self.description, self.kind = name, description, MetricKind(kind)

    def Metric(
        self, labels: dict[str, str] | None = None, buckets: Iterable[float] | None = None
    ) -> _Metric:
        if (buckets is not None) != (self.kind == MetricKind.HISTOGRAM):
            raise TritonModelException("a histogram needs buckets, and no other metric takes them")
        texts = {name: str(value) for name, value in (labels or {}).items()}
        return _Metric(self, texts, [] if buckets is None else [float(bound) for bound in buckets])
