import os

import pytest


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also make the long runs")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("full")])
        items[:] = [i for i in items if not i.get_closest_marker("full")]


@pytest.fixture(scope="session")
def full(request):
    """Whether this is `tests/run --full`, for tests that then run longer."""
    return request.config.getoption("--full")


@pytest.fixture(scope="session")
def require():
    """`require(found, "what")` skips a test whose server is absent, but fails it under CI."""

    def check(found, what):
        if not found:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")

    return check
