import traceback

import pytest

tracebacks = pytest.importorskip("s3store.ui.tracebacks", exc_type=ImportError)


def raised(error, cause=None):
    try:
        raise error from cause
    except Exception as caught:
        return caught


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (raised(ValueError("2 faults\nsee the manual")), "ValueError: 2 faults"),
        (raised(KeyError(7), raised(OSError("first"))), "KeyError: 7"),
        (raised(ExceptionGroup("tasks", [raised(OSError("inner"))])), "OSError: inner"),
    ],
)
def test_a_traceback_comes_down_to_its_exception(error, expected):
    assert tracebacks.gist("".join(traceback.format_exception(error))) == expected


def test_any_other_error_comes_down_to_its_first_line():
    assert tracebacks.gist("\nTypeError: no\n    at f (a.js:1)") == "TypeError: no"
