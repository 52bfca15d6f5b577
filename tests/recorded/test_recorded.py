import pytest

from tests.recorded import record
from tests.support.traces import needs_traces

pytestmark = pytest.mark.full


def test_the_fault_seeds_play_as_recorded():
    assert record.seeds() == (record.HERE / "seeds.txt").read_text()


@needs_traces
def test_the_real_logs_give_the_recorded_figures():
    assert record.figures() == (record.HERE / "figures.txt").read_text()
