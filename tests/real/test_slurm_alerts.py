"""Which of a real Slurm's waiting jobs raise an alert."""

import json
import time

import pytest

from tests.support.scripts import write_script
from tests.support.slurm import AVAILABLE, NEEDS, Rig

pytestmark = [pytest.mark.real, pytest.mark.full]


@pytest.mark.parametrize("sleeping", ["schedulable", "drained"])
def test_only_the_job_that_needs_a_disabled_node_raises_an_alert(require, sleeping):
    require(AVAILABLE, NEEDS)
    with Rig(sleeping=sleeping, boot_time=1) as rig:
        log = rig.dir / "told"
        log.touch()
        hook = write_script(rig.dir / "alert", f"cat >> {log}")

        def told():
            return [json.loads(line) for line in log.read_text().splitlines()]

        rig.serve(policy="idle_time = 1s\nstall_time = 12s", more=f"[hooks]\nalert = {hook}")
        rig.wait_all_off()
        long = rig.sbatch("-w", "n1", "--exclusive", script="sleep 600")
        rig.wait(lambda: rig.state(long) == "RUNNING")
        rig.sbatch("-w", "n1")
        rig.sbatch(f"--dependency=afterok:{long}")
        rig.sbatch("--hold")
        rig.sbatch("--begin=now+1hour")
        time.sleep(25)
        assert told() == []

        rig.clues("disable", "n3")
        if sleeping == "schedulable":
            rig.wait(lambda: "n3" in rig.hidden())
        stuck = rig.sbatch("-w", "n3")
        (begun,) = rig.wait(told)
        assert (begun["code"], begun["nodes"], begun["jobs"]) == ("job_waiting", ["n3"], [stuck])
        rig.clues("enable", "n3")
        rig.wait_done(stuck)
        rig.wait(lambda: len(told()) > 1)
        assert [(each["id"], each["ended"]) for each in told()[1:]] == [(begun["id"], True)]
        rig.run("scancel", "--me")
