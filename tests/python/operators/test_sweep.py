"""bench/operators leaves no operator out."""

import re
import sys
from pathlib import Path

from test_documentation import operator_list

sys.path.append(str(Path(__file__).parents[3] / "bench/operators"))

from operator_cases import UNTIMED, all_cases


def table():
    names = set()
    for domain, listed in re.findall(r"### `(.*)` .*\n\n([^#]*)", operator_list()):
        prefix = "" if domain == "ai.onnx" else domain + "."
        names |= {prefix + name for name in re.findall(r"[A-Z]\w*", listed)}
    return names


def test_every_operator_has_a_case_or_a_reason():
    timed = {case.operator for case in all_cases()}
    untimed = {name for names in UNTIMED.values() for name in names}
    assert timed | untimed == table()
    assert not timed & untimed


def test_names_tell_the_cases_apart():
    names = [case.name for case in all_cases()]
    assert len(set(names)) == len(names)
