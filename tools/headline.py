"""Draws docs/speed.svg, and rewrites the README's table of speed, from docs/performance.md."""

import html
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

ROOT = Path(__file__).parents[1]

# Each panel's title and peer; then its table's section and first heading, and how the heading of
# the peer's column starts. The first "Speed-up" after that column is drawn.
PANELS = [
    ("H100, float16", "torch.compile", "GPU", "float16", "compiled"),
    ("H100, TF32", "torch.compile", "GPU", "TF32", "compiled"),
    ("2 CPU cores, float32", "ONNX Runtime", "CPU", "Case", "ONNX Runtime"),
]

NAMES_WIDTH, PANEL_WIDTH, TOP, ROW = 125, 245, 62, 21
STYLE = """
text { font: 12px system-ui, sans-serif; fill: #1d2330 }
.title { font-size: 14px; font-weight: 600 } .faint { fill: #626b7c } .name { text-anchor: end }
.faster { fill: #2f6fd0 } .slower { fill: #c8640f } line { stroke: #1d2330 }
"""


@dataclass
class Panel:
    title: str
    peer: str
    speed_ups: dict[str, float]
    mean: float


def find_table(page: str, section: str, corner: str) -> list[list[str]]:
    """The headings, then the rows."""
    text = re.search(rf"^## {section}\n(.*?)(?=^## |\Z)", page, re.M | re.S)
    table = text and re.search(rf"^\| {corner} \|.*\n(\|.*\n)+", text[1], re.M)
    if not table:
        sys.exit(f"docs/performance.md has no table that starts with '{corner}' under '{section}'")
    headings, _, *rows = (line.split("|")[1:-1] for line in table[0].splitlines())
    return [[cell.strip(" *") for cell in row] for row in (headings, *rows)]


def read_panel(page: str, title: str, peer: str, section: str, corner: str, start: str) -> Panel:
    headings, *rows = find_table(page, section, corner)
    if "Threads" in headings:
        threads = headings.index("Threads")
        most = max(int(row[threads]) for row in rows)
        rows = [row for row in rows if int(row[threads]) == most]
    try:
        column = headings.index("Speed-up", [h.startswith(start) for h in headings].index(True))
    except ValueError:
        sys.exit(f"the table '{corner}' has no 'Speed-up' after a column '{start}'")
    speed_ups = {row[0].lower(): float(row[column]) for row in rows}
    # The table's own mean is of unrounded figures.
    mean = speed_ups.pop("geometric mean", None) or geometric_mean(speed_ups.values())
    return Panel(title, peer, speed_ups, mean)


def label(x: float, y: float, text: str, kind: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{kind}">{html.escape(text)}</text>'


def draw(panels: list[Panel]) -> str:
    cases = list(dict.fromkeys(case for panel in panels for case in panel.speed_ups))
    unit = (PANEL_WIDTH - 55) / max(max(panel.speed_ups.values()) for panel in panels)
    width, bottom = NAMES_WIDTH + PANEL_WIDTH * len(panels), TOP + ROW * len(cases)
    parts = [label(NAMES_WIDTH - 10, TOP + ROW * i + 12, c, "name") for i, c in enumerate(cases)]
    for number, panel in enumerate(panels):
        left = NAMES_WIDTH + PANEL_WIDTH * number
        parts.append(label(left, 26, panel.title, "title"))
        parts.append(label(left, 45, f"{panel.mean:.2f} times {panel.peer}'s speed", "faint"))
        for case, speed_up in panel.speed_ups.items():
            top, kind = TOP + ROW * cases.index(case), "faster" if speed_up >= 1 else "slower"
            size = f'width="{speed_up * unit:.1f}" height="{ROW - 5}"'
            parts.append(f'<rect x="{left}" y="{top}" {size} class="{kind}"/>')
            parts.append(label(left + max(speed_up, 1) * unit + 5, top + 12, f"{speed_up:.2f}"))
        even = f"{left + unit:.1f}"
        parts.append(f'<line x1="{even}" x2="{even}" y1="{TOP - 5}" y2="{bottom}"/>')
        parts.append(label(left + unit - 3, bottom + 15, f"1 = {panel.peer}", "faint"))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {bottom + 28}">',
            f'<style>{STYLE}</style>\n<rect width="100%" height="100%" rx="6" fill="#fff"/>',
            *parts,
            "</svg>\n",
        ]
    )


def tabulate(panels: list[Panel]) -> str:
    lines = ["| Device | Peer | Speed-up | Worst case |", "|---|---|--:|--:|"]
    for panel in panels:
        worst = min(panel.speed_ups.values())
        lines.append(f"| {panel.title} | {panel.peer} | {panel.mean:.2f} | {worst:.2f} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    performance, readme = (ROOT / "docs/performance.md").read_text(), ROOT / "README.md"
    found = [read_panel(performance, *panel) for panel in PANELS]
    text, tables = re.subn(
        r"\| Device \| Peer \|.*\n(\|.*\n)+", tabulate(found), readme.read_text()
    )
    if tables != 1:
        sys.exit("the README has no table of devices and peers")
    readme.write_text(text)
    (ROOT / "docs/speed.svg").write_text(draw(found))
