"""Builds a wheel that is named onnxruntime but is headrace, for packages that require the former.

Install it into the environment that holds headrace. It is for your own use: its version has a local
label, which PyPI refuses.
"""

import argparse
import base64
import hashlib
import re
import sysconfig
import zipfile
from pathlib import Path

import headrace
from headrace._environment import ONNXRUNTIME_VERSION
from headrace._options import C_LIBRARY

PACKAGE = '''"""headrace's stand-in for ONNX Runtime. Importing it gives headrace."""

import sys

import headrace

del sys.modules[__name__]
headrace.install_as_onnxruntime()
sys.modules[__name__].__file__ = __file__  # Programs look for the C library beside it.
'''

IO_BINDING_HELPER = "from headrace import _type_helper as TypeHelper\n"

METADATA = """Metadata-Version: 2.1
Name: {name}
Version: {version}
Summary: headrace's stand-in for ONNX Runtime. It contains none of ONNX Runtime.
Classifier: Private :: Do Not Upload
Requires-Dist: headrace=={headrace_version}
"""

WHEEL = """Wheel-Version: 1.0
Generator: headrace
Root-Is-Purelib: false
Tag: {tag}
"""


def build(folder: Path, name: str = "onnxruntime", release: str = ONNXRUNTIME_VERSION) -> Path:
    """Writes the wheel into `folder`, and returns its path."""
    version = f"{release}+headrace"
    stem = f"{name.replace('-', '_')}-{version}"
    tag = "py3-none-" + sysconfig.get_platform().replace("-", "_")
    metadata = METADATA.format(name=name, version=version, headrace_version=headrace.__version__)
    library = C_LIBRARY.read_bytes()  # Whole, since programs copy it from there or link to it.
    library_names = ["libonnxruntime.so", f"libonnxruntime.so.{release}"]
    if C_LIBRARY.suffix == ".dll":
        library_names = [C_LIBRARY.name]
    files = {
        "onnxruntime/__init__.py": PACKAGE.encode(),
        **{f"onnxruntime/capi/{file}": library for file in library_names},
        "onnxruntime/transformers/__init__.py": b"",
        "onnxruntime/transformers/io_binding_helper.py": IO_BINDING_HELPER.encode(),
        f"{stem}.dist-info/METADATA": metadata.encode(),
        f"{stem}.dist-info/WHEEL": WHEEL.format(tag=tag).encode(),
    }
    record = f"{stem}.dist-info/RECORD"
    rows = [_record_row(path, content) for path, content in files.items()]
    files[record] = "\n".join([*rows, f"{record},,\n"]).encode()

    folder.mkdir(parents=True, exist_ok=True)
    wheel = folder / f"{stem}-{tag}.whl"
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, content in files.items():
            archive.writestr(path, content)
    return wheel


def _record_row(path: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
    return f"{path},sha256={digest.decode()},{len(content)}"


def _release(text: str) -> str:
    if not re.fullmatch(r"[0-9]+\.[0-9]+\.[0-9]+", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a release such as 1.20.1")
    return text


def main() -> None:
    parser = argparse.ArgumentParser("python -m headrace.companion", description=__doc__)
    parser.add_argument("--gpu", action="store_true", help="name it onnxruntime-gpu")
    parser.add_argument(
        "--release",
        type=_release,
        default=ONNXRUNTIME_VERSION,
        help="the release that pip sees, for a requirement with a limit (default: %(default)s)",
    )
    parser.add_argument(
        "-w", "--wheel-dir", type=Path, default=Path(), help="where to write it (default: here)"
    )
    arguments = parser.parse_args()
    name = "onnxruntime-gpu" if arguments.gpu else "onnxruntime"
    try:
        print(build(arguments.wheel_dir, name, arguments.release).resolve())
    except OSError as error:
        parser.exit(1, f"cannot build the wheel: {error}\n")


if __name__ == "__main__":
    main()
