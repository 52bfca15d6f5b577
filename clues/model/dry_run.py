"""What a dry run tells the accounts about each host."""

from enum import Enum


class WouldBe(str, Enum):
    """What a host would be doing if clues were live. A host with none is as it really is."""

    OFF = "off"
    BOOTING = "booting"
    ON = "on"
    STOPPING = "stopping"
