"""What the plugin passes on for `why`: Slurm's reasons, ids and estimates."""

import time

from tests.support.slurm_queue import queue, read


def test_reasons_ids_and_estimates(replay):
    soon, far = str(int(time.time()) + 900), str(int(time.time()) + 365 * 86400)
    replay(
        queue(
            {"Reason": "QOSMaxCpuPerUserLimit"},
            {"Reason": "None", "Dependency": "afterok:1(unfulfilled)"},
            {"Reason": 'Licenses;slots=9;"x'},
            {"Reason": "Resources", "StartTime": soon},
            {"Reason": "Priority", "StartTime": far},
            {"ArrayJobID": "6", "ArrayTaskID": "2-9%3"},
            {"ArrayJobID": "6", "ArrayTaskID": "1"},
        )
    )
    jobs = list(read().values())
    assert [job.facts.held_by for job in jobs[:5]] == [
        "Slurm gives the reason QOSMaxCpuPerUserLimit",
        "Slurm gives the reason Dependency, and it depends on afterok:1(unfulfilled)",
        "Slurm gives the reason Licenses,slots=9,'x",
        "",
        "",
    ]
    assert jobs[2].shape == jobs[3].shape
    assert [job.facts.expected_start for job in jobs[3:5]] == [int(soon), 0]
    assert [job.name for job in jobs[4:7]] == ["5", "6_[2-9%3]", "6_1"]
