import random
import time

from tests.support.cluster import Cluster
from tests.support.scripts import eventually

NODES = [f"n{number}" for number in range(1, 7)]


def test_kill_9_at_random_moments_under_load(tmp_path, full):
    chance = random.Random(9)
    policy = {"idle_time": "0.2s", "boot_timeout": "20s", "poweroff_timeout": "20s"}
    excluded = {}
    with Cluster(tmp_path, up=NODES[:3], down=NODES[3:], policy=policy, boot_time=0.2) as cluster:
        for _ in range(100 if full else 10):
            for _ in range(chance.randint(0, 2)):
                size = chance.randint(1, 3), chance.choice([2, 8])
                cluster.submit(*size, seconds=chance.uniform(0.1, 0.8))
                time.sleep(chance.uniform(0, 0.5))
            time.sleep(chance.uniform(0, 0.8))
            if chance.random() < 0.6:
                node = chance.choice(NODES[:2])
                excluded[node] = not excluded.get(node)
                assert cluster.call("exclude", [node], excluded[node], "", 0)[0]["done"]
            cluster.kill()
            cluster.start()
            now = {each["name"]: each["excluded"] for each in cluster.call("status", None)["nodes"]}
            assert {node: bool(now[node]) for node in excluded} == excluded

        cluster.call("exclude", NODES, False, "", 0)
        last = cluster.submit(nodes=len(NODES), seconds=0.1)  # no node can be stranded
        eventually(lambda: set(cluster.job_states().values()) <= {"done", "lost"}, 180)
        assert set(cluster.job_states().values()) == {"done"}, last
        cluster.wait_for(**dict.fromkeys(NODES, "off"))
        with cluster.world() as world:
            assert not any(node["powered"] for node in world.nodes.values())
            # Each bootnode found its node off, so none was booted twice.
            boots = sum(node["boots"] for node in world.nodes.values())
        assert len(cluster.calls("bootnode")) == boots
        # On a slow machine, a short run may kill every shutdown before its power-off.
        assert boots > (len(NODES) if full else 0)
        print(f"{len(cluster.job_states())} jobs, {boots} boots")
