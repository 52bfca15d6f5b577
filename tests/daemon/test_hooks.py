from clues.config import HOOK_NAMES
from tests.support.cluster import Cluster
from tests.support.scripts import eventually, write_script


def hooked(folder, **options):
    """A cluster with all eleven hooks, and a function that lists their calls."""
    calls = folder / "calls"
    calls.touch()
    lines = ["[hooks]"]
    for name in map(str.upper, HOOK_NAMES):
        why = f'echo "$CLUES_CODE: $CLUES_REASON" > {folder}/why-{name}'
        script = write_script(folder / "hooks" / name, f'{why}; echo {name} "$@" >> {calls}')
        lines.append(f"{name} = {script}{' &' if name == 'FAIL' else ''}")
    cluster = Cluster(folder, extra="\n".join(lines), **options)
    for verb in ("bootnode", "poweroff", "nodeinfo"):
        cluster.script(verb, f'echo {verb} "$@" >> {calls}')
    return cluster, lambda node="": [
        line.split()[0] for line in calls.read_text().splitlines() if line.endswith(node)
    ]


def test_each_hook_gets_its_argument_at_its_moment(tmp_path):
    cluster, calls = hooked(tmp_path, up=["n1", "n2"], down=["n3"])
    with cluster:
        expected = []

        def then(*names):
            expected.extend(names)
            eventually(lambda: calls("n1") == expected)

        cluster.rpc.user_power(cluster.token, "n1", False)
        then("POWEROFF", "poweroff", "POWEREDOFF")
        cluster.rpc.user_power(cluster.token, "n1", True)
        then("POWERON", "bootnode", "POWEREDON")
        for excluded in (True, True, False):
            cluster.rpc.exclude_node(cluster.token, "n1", excluded)
        then("DISABLED", "DISABLED", "ENABLED")
        with cluster.world() as world:
            world.poweroff("n1")
        then("POWEREDOFF_UNEXPECTED")
        with cluster.world() as world:
            world.bootnode("n1")
        then("POWEREDON_UNEXPECTED")

        cluster.script("bootnode", "exit 1")
        for _ in range(2):
            cluster.rpc.user_power(cluster.token, "n3", True)
            cluster.wait_for(n3="failed")
        eventually(lambda: "FAIL" in calls("n3"))
    assert sorted(calls("n3")) == ["FAIL", "POWERON", "POWERON"]
    assert (tmp_path / "why-FAIL").read_text().startswith("boot_failed: the boot command failed")
    assert calls("n2") == []
    polls = [name for name in calls() if name in ("nodeinfo", "MONITORING", "MONITORED")]
    assert polls[:7] == ["nodeinfo", *["MONITORING", "nodeinfo", "MONITORED"] * 2]
    assert calls("batch")[:2] == ["MONITORING", "MONITORED"]


def test_a_dry_run_runs_no_hook_and_no_command(tmp_path):
    cluster, calls = hooked(tmp_path, policy={"dry_run": "on", "idle_time": "0.1s"})
    with cluster:
        cluster.call("exclude", ["n1"], True, "", 0)
        assert cluster.rpc.user_power(cluster.token, "n2", False)[0] is False
        eventually(lambda: len(calls()) > 3)
    assert set(calls()) == {"nodeinfo"} and not cluster.calls("drain")
    assert "in a dry run is listening" in cluster.log
