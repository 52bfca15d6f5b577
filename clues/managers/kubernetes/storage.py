"""Which DaemonSets serve storage to other nodes. Unless a label says so, it is a guess."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache

# A label for a DaemonSet's pods, "true" or "false", where we would guess wrong.
SERVES_STORAGE = "clues/serves-storage"

_STORAGE = re.compile(
    r"(?<![a-z])(longhorn|rook(?![a-z])|ceph|mayastor|openebs|io-engine|linstor|piraeus|drbd"
    r"|portworx|px-storage|gluster|minio(?![a-z])|storageos|ondat|seaweedfs|vitastor|hwameistor"
    r"|quobyte|weka|cubefs|chubaofs|curvebs|moosefs|beegfs|datanode|garage|nfs-server|ganesha"
    r"|alluxio|kadalu|simplyblock|daos)"
)
# Such products also run DaemonSets that only mount volumes, or look for disks, on every node.
_CLIENT = re.compile(
    r"csi|nodeplugin|localpv|(lvm|zfs)-node|ndm|discover|engine-image|exporter|promtail|alloy"
    r"|client|installation"
)


def serves_storage(daemon_set: str, labels: Mapping[str, str], images: tuple[str, ...]) -> bool:
    """The labels and images are those of its pods."""
    if SERVES_STORAGE in labels:
        return str(labels[SERVES_STORAGE]).lower() != "false"
    return _sounds_like_storage(daemon_set, images)


@cache
def _sounds_like_storage(daemon_set: str, images: tuple[str, ...]) -> bool:
    is_client = _CLIENT.search(daemon_set.partition("/")[2])
    return not is_client and any(map(_STORAGE.search, (daemon_set, *images)))
