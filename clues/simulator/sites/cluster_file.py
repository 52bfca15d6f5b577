"""The file of `--cluster`: a slurm.conf, or the output of `scontrol show nodes`."""

from __future__ import annotations

from pathlib import Path

from clues.base.errors import InputError
from clues.simulator.cluster import Cluster
from clues.simulator.sites.description import cluster_of
from clues.simulator.sites.scontrol import is_scontrols, read_scontrol
from clues.simulator.sites.slurm_conf import read_slurm_conf

MAX_CHARACTERS = 2**27  # scontrol prints about a thousand for each node

_EXPECTED = "give a slurm.conf with its NodeName lines, or the output of `scontrol show nodes`"


def read_cluster(path: Path) -> Cluster:
    text = _text_of(path)
    conf = None if is_scontrols(text) else read_slurm_conf(path, text)  # its errors name the file
    try:
        site = conf or read_scontrol(text)
        if not site.nodes:
            raise InputError(f"it describes no nodes: {_EXPECTED}")
        return cluster_of(site)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _text_of(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    if "\0" in text:
        raise InputError(f"{path} is UTF-16, or not text at all: save it as UTF-8 text")
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{path} is larger than {MAX_CHARACTERS // 2**20} MiB")
    return text
