"""Running scenarios that mostly wait at the same time, while each still reports as its own test."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest


def case(function, *arguments, full=False, **options):
    """A scenario, named after the function and its plainer arguments."""
    plain = (each for each in map(str, arguments) if each.isidentifier() or each.isdigit())
    name, marks = "-".join([function.__name__, *plain]), [pytest.mark.full] if full else []
    return pytest.param(partial(function, *arguments, **options), id=name, marks=marks)


def side_by_side(workers):
    """A module's fixture. A test parametrized on `scenario`, a function, calls it with that.

    The selected scenarios all start, in order, when the first of those tests does.
    """

    @pytest.fixture(scope="module")
    def outcome(request):
        items = (i for i in request.session.items if i.module is request.module)
        scenarios = [i.callspec.params["scenario"] for i in items if "outcome" in i.fixturenames]
        pool = ThreadPoolExecutor(workers)
        futures = {scenario: pool.submit(scenario) for scenario in scenarios}
        yield lambda scenario: futures[scenario].result()
        pool.shutdown(cancel_futures=True)

    return outcome
