"""Checks every #include against the table of layers in docs/architecture.md.

Usage: check_layers.py [ROOT]
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

TABLE = "docs/architecture.md"
CHECKED_FOLDERS = ("include", "src", "python/native")
SOURCE_SUFFIXES = {".h", ".cpp", ".cuh", ".cu", ".inc"}
GENERATED_SUFFIXES = (".pb.h", ".inc")

INCLUDE = re.compile(r'\s*#\s*include\s*([<"][^>"]+[>"])')
STANDARD_HEADER = re.compile(r"[a-z_]+")


@dataclass(frozen=True)
class Layer:
    name: str
    folder: Path
    uses: list[str]
    libraries: list[str]  # Patterns of header names.


def read_layers(root: Path) -> dict[str, Layer]:
    lines = (root / TABLE).read_text(encoding="utf-8").splitlines()
    heading = next(i for i, line in enumerate(lines) if line.startswith("| Folder |"))
    layers: dict[str, Layer] = {}
    for row in lines[heading + 2 :]:
        if not row.startswith("|"):
            break
        cells = [re.findall(r"`([^`]+)`", cell) for cell in row.split("|")[1:-1]]
        [folder], _job, uses, libraries = cells
        name = folder.removeprefix("src/").removeprefix("include/")
        # This also rules out cycles.
        if unknown := [used for used in uses if used not in layers]:
            sys.exit(f"{TABLE}: {name} uses {unknown[0]}, which is not in a row above it")
        inherited = [indirect for used in uses for indirect in layers[used].uses]
        layers[name] = Layer(name, root / folder, [*uses, *inherited], libraries)
    return layers


class Checker:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.layers = list(read_layers(root).values())

    def layer_of(self, file: Path) -> Layer | None:
        holders = [layer for layer in self.layers if file.is_relative_to(layer.folder)]
        return max(holders, key=lambda layer: len(layer.folder.parts), default=None)

    def find_header(self, spelling: str, source: Path, layer: Layer) -> Path | None:
        """The project's file of that name. Some layers put their own folder on the include path."""
        folders = [self.root / "src", self.root / "include"]
        if spelling.startswith('"'):
            others = [other.folder for other in self.layers]
            folders = [source.parent, layer.folder, *folders, *others]
        candidates = (folder / spelling[1:-1] for folder in folders)
        return next((file.resolve() for file in candidates if file.is_file()), None)

    def objection(self, spelling: str, source: Path, layer: Layer) -> str | None:
        header = spelling[1:-1]
        if STANDARD_HEADER.fullmatch(header):
            return None
        if file := self.find_header(spelling, source, layer):
            owner = self.layer_of(file)
            if owner is None:
                return f"{header} is in no layer"
            if owner is layer or owner.name in layer.uses:
                return None
            return f"{layer.name} may not use {owner.name}, but includes {header}"
        if header.endswith(GENERATED_SUFFIXES):
            return None
        if any(fnmatchcase(header, pattern) for pattern in layer.libraries):
            return None
        return f"{header} is not among the libraries of {layer.name}; system calls go in base/os"

    def violations_in(self, source: Path) -> Iterator[str]:
        shown = source.relative_to(self.root)
        layer = self.layer_of(source)
        if layer is None:
            yield f"{shown}: its folder is in no layer"
            return
        for number, line in enumerate(source.read_text(encoding="utf-8").splitlines(), start=1):
            included = INCLUDE.match(line)
            if included and (objection := self.objection(included[1], source, layer)):
                yield f"{shown}:{number}: {objection}"

    def violations(self) -> Iterator[str]:
        for folder in CHECKED_FOLDERS:
            for file in sorted((self.root / folder).rglob("*")):
                if file.suffix in SOURCE_SUFFIXES:
                    yield from self.violations_in(file)


def main() -> None:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent.parent
    if violations := list(Checker(root.resolve()).violations()):
        sys.exit("\n".join([*violations, f"See the table of layers in {TABLE}."]))


if __name__ == "__main__":
    main()
