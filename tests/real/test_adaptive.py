"""The adaptive policy over a real Slurm."""

import json
import random
import time

import pytest

from tests.support.slurm import AVAILABLE, NEEDS, Rig

pytestmark = pytest.mark.real

SHAPES = (("-N1",), ("-n3",), ("-N2", "--exclusive"), ("-N3",), ("-pbig", "--gres=gpu:1"))


@pytest.mark.parametrize(
    "sleeping", ["schedulable", pytest.param("drained", marks=pytest.mark.full)]
)
def test_a_job_stream_runs_unharmed(require, full, sleeping):
    require(AVAILABLE, NEEDS)
    chance = random.Random(1)
    with Rig(sleeping=sleeping, boot_time=1) as rig:
        rig.serve(policy="mode = adaptive\nboot_timeout = 2m")
        # Until it has measured a boot it would linger for a minute, so it is shown some.
        rig.wait(lambda: rig.status()["counts"].get("on") == 8)
        rig.clues("poweroff", "n[1-8]")
        rig.wait_all_off()
        ran, jobs = rig.dir / "ran", []
        for _ in range(40 if full else 8):
            script = f"sleep {chance.choice((0, 1, 3))}; echo $SLURM_JOB_ID >>{ran}"
            jobs.append(rig.sbatch(*chance.choice(SHAPES), "--time=1", script=script))
            time.sleep(chance.choice((0, 1, 4)))  # the stream's own pace
        rig.wait_done(*jobs, seconds=300)
        assert sorted(ran.read_text().split()) == sorted(map(str, jobs))
        assert "requeue" not in rig.log("slurmctld").lower()
        rig.wait(lambda: rig.switched("off"), seconds=300)
        assert "not needed" in json.dumps(json.loads(rig.clues("history", "--json")))
