"""The plugin with which a Windows Python runs tests/python under wine."""

import _winapi

from leaving_out import leave_out

del _winapi.CopyFile2  # Wine 8 lacks it, and without it shutil copies by itself.

LEFT_OUT = {
    "is about Linux; tests/windows has its counterpart": [
        "test_c_library.py",
        "test_companion.py::test_it_satisfies",
        "test_consumer.py",
        "test_exec.py",
        "test_info.py",
        "test_install.py",
    ],
    "under wine, ONNX Runtime's wheel writes to the standard error": [
        "test_a_sigmoid_of_almost_zero_agrees",
        "test_a_wrong_guess_suggests_the_option",
        "test_installing_too_late_is_an_error",
        "test_it_reports_differences_times_and_memory",
    ],
    "needs /proc, fork or a pseudo-terminal": [
        "test_footprint.py",
        "test_sessions_share_the_global_threads",
        "both_sides_of_a_fork",
        "test_long_work_shows_progress",
        "test_it_is_quiet_elsewhere[dumb terminal]",
    ],
    "needs a file name or a message that Windows does not have": [
        "test_missing_file[not UTF-8]",
        "test_names_in_the_page_are_only_text",
        "test_a_bad_option_is_explained[--wheel-dir=taken",
    ],
}


def pytest_collection_modifyitems(items):
    leave_out(items, LEFT_OUT)
