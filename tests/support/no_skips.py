"""A pytest plugin that turns skips into failures, so that CI cannot pass by omission."""

import pytest


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _forbid((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _forbid((yield))


def _forbid(report):
    if report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        # Portia's pins conflict with the other frameworks', so it has an environment of its own.
        if "portia" not in reason.lower():
            report.outcome = "failed"
            report.longrepr = f"S3STORE_TEST_NO_SKIPS forbids this skip. {reason}"
    return report
