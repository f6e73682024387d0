import pytest


def leave_out(items, reasons):
    """`reasons` has each reason to skip, with parts of the names of its tests."""
    for item in items:
        for reason, names in reasons.items():
            if any(name in item.nodeid for name in names):
                item.add_marker(pytest.mark.skip(reason=reason))
