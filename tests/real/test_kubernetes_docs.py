"""The first steps of docs/reference/kubernetes.md, as printed, on a real control plane."""

import json
import re
import shlex
import sys

import pytest

from tests.support.cluster import ROOT
from tests.support.kubernetes import CONTROL, Machine, running_rig

pytestmark = [pytest.mark.real, pytest.mark.full]


def test_the_printed_steps_give_a_kubeconfig_with_which_init_and_doctor_pass(require, tmp_path):
    steps = re.search(
        r"```sh\n(.*?)```", (ROOT / "docs/reference/kubernetes.md").read_text(), re.DOTALL
    )[1]
    etc = tmp_path / "etc"
    with running_rig(require, {"cp": CONTROL, "n1": Machine()}) as rig:
        network = rig.network
        network.script("clients/clues", f'exec {shlex.quote(sys.executable)} -m clues "$@"')

        def shell(text, kubeconfig, **options):
            env = {**rig.environment(kubeconfig), "PYTHONPATH": str(ROOT), "HOME": str(tmp_path)}
            env["CLUES_CONFIG"] = str(etc / "clues.conf")
            return network.run(*network.visit, "sh", "-ec", text, env=env, **options)

        shell(steps.replace("/etc/clues", str(etc)) + "clues init", rig.admin_kubeconfig)
        assert "[manager kubernetes]" in (etc / "clues.conf").read_text().splitlines()
        assert str(etc / "kubeconfig") in (etc / "clues.env").read_text()
        user = shell("kubectl auth whoami -o jsonpath={..username}", etc / "kubeconfig")
        assert user == "system:serviceaccount:kube-system:clues"

        # The next step is to say how nodes are switched, and these scripts stand for that.
        config = (etc / "clues.conf").read_text()
        config = re.sub(r"(?m)^bin_dir.*\n", "", config)
        server = f"[server]\nport = 8643\nbin_dir = {rig.folder / 'power'}\n"
        (etc / "clues.conf").write_text(config.replace("[server]\n", server))
        report = json.loads(shell("clues doctor --json", etc / "kubeconfig", check=False))
        assert report["ok"], report
        assert any("kubernetes lists 2 nodes" in found["text"] for found in report["findings"])
