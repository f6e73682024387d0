"""How a session's reports print: as plain text, which a terminal and a notebook show alike."""

from collections.abc import Callable
from typing import Any

from headrace import _native


def _bytes(count: int) -> str:
    for power, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if count >= 1 << power:
            return f"{count / (1 << power):.1f} {unit}"
    return f"{count} B"


def _printable(name: str) -> str:
    """A model's names may hold control characters."""
    return name if name.isprintable() else repr(name)


def _kernel(kernel: _native.Kernel) -> str:
    return (
        f"<Kernel {kernel.operation} {kernel.dtype} {kernel.shape} for {_printable(kernel.node)}>"
    )


def _plan(plan: _native.PlanReport) -> str:
    rows = [
        (str(number), kernel.operation, kernel.dtype, str(kernel.shape), _printable(kernel.node))
        for number, kernel in enumerate(plan.kernels, 1)
    ]
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    rest = "" if plan.complete else ", then more that depend on the inputs' values"
    return "\n".join(
        [
            *lines,
            f"kernels  {len(rows)}{rest}",
            f"weights  {_bytes(plan.weight_bytes)}",
            f"scratch  {_bytes(plan.scratch_bytes)} for each concurrent call",
        ]
    )


def _statistics(counts: _native.SessionStatistics) -> str:
    fields = f"programs_compiled={counts.programs_compiled}, plans_made={counts.plans_made}"
    return f"SessionStatistics({fields})"


def _memory(usage: _native.MemoryUsage) -> str:
    parts = ("weights", "arenas", "workspaces", "outputs")
    shares = ", ".join(f"{part} {_bytes(getattr(usage, part))}" for part in parts)
    return f"<MemoryUsage {_bytes(usage.total)}: {shares}>"


def add_reprs() -> None:
    reprs: dict[Any, Callable[[Any], str]] = {
        _native.Kernel: _kernel,
        _native.PlanReport: _plan,
        _native.SessionStatistics: _statistics,
        _native.MemoryUsage: _memory,
    }
    for report, describe in reprs.items():
        report.__repr__ = describe
