"""Which of a Redfish system's chassis make up its draw, with nothing counted twice."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from clues.power.meters.meter import NoMeter
from clues.power.meters.visit import Visit, link, links, objects
from clues.power.redfish import SYSTEMS

_CHASSIS = "/redfish/v1/Chassis"
_MOST_LOOKS = 16  # at the members of any one list
_ROOMS = ("Rack", "RackGroup", "Row", "Pod", "ImmersionTank", "PowerStrip")
_BLADES = ("Blade", "Sled", "Cartridge")
_PARTS = ("Card", "Component", "Module", "Zone", "Drawer", "StorageEnclosure", "Expansion")
_GUESTS = ("Virtual", "OS", "DPU", "VirtuallyPartitioned")  # systems that run inside another


class Housing(NamedTuple):
    chassis: Sequence[Any]
    adds_up: bool  # or else one of them feeds the others, and it is not known which


def housing_of(bmc: Visit, system_path: str) -> Housing:
    system = bmc.get(system_path)
    names = {_key(system_path), *map(_key, links(system))}
    linked = _linked_chassis(bmc, system, names)
    if not linked:
        raise NoMeter(f"BMC {bmc.address} names no chassis for the system")
    has_blade = any(_kind(each) in _BLADES for each in linked.values())
    own = {
        key: each
        for key, each in linked.items()
        if not (has_blade and _kind(each) == "Enclosure") and not _is_shared(bmc, each, key, names)
    }
    outermost = [each for key, each in own.items() if not _is_inside(bmc, key, own)]
    wholes = [each for each in outermost if _kind(each) not in _PARTS]
    # A card or a tray in a chassis that others share is only a part of the node.
    if not (wholes or (outermost and len(own) == len(linked))):
        raise NoMeter(f"BMC {bmc.address} has only a chassis that other systems share")
    if len(outermost) == 1:
        return Housing(outermost, True)
    supplied = _with_own_supplies(bmc, outermost)
    blades = [each for each in outermost if _kind(each) in _BLADES]
    if supplied and (not wholes or any(each in supplied for each in wholes)):
        return Housing(supplied, True)
    if blades and blades == wholes:
        return Housing([*blades, *supplied], True)
    return Housing(wholes or outermost, False)


def _linked_chassis(bmc: Visit, system: Any, names: set[str]) -> dict[str, Any]:
    def fetch(paths: Sequence[str]) -> dict[str, Any]:
        return {_key(path): each for path in paths[: 4 * _MOST_LOOKS] if (each := bmc.find(path))}

    if linked := fetch(links(system, "Links", "Chassis")):
        return linked
    # Some BMCs link only the other way.
    listed = fetch(links(bmc.find(_CHASSIS), "Members"))
    return {key: each for key, each in listed.items() if names & _keys(each, "ComputerSystems")}


def _is_shared(bmc: Visit, chassis: Any, key: str, names: set[str]) -> bool:
    if _kind(chassis) in _ROOMS or _holds_another(bmc, chassis, names):
        return True
    if _kind(chassis) == "Enclosure":
        for path in links(chassis, "Links", "Contains")[:_MOST_LOOKS]:
            inner = bmc.find(path)
            if _kind(inner) in _BLADES or _holds_another(bmc, inner, names):
                return True
    if _keys(chassis, "ComputerSystems") or _kind(chassis) in _BLADES:
        return False
    # It does not say whom it holds, so the other systems are asked where they are.
    others = [path for path in links(bmc.find(SYSTEMS), "Members") if _key(path) not in names]
    return any(
        key in _keys(other, "Chassis") and other.get("SystemType") not in _GUESTS
        for other in map(bmc.find, others[:_MOST_LOOKS])
    )


def _holds_another(bmc: Visit, chassis: Any, names: set[str]) -> bool:
    others = [
        path for path in links(chassis, "Links", "ComputerSystems") if _key(path) not in names
    ]
    return any(bmc.find(path).get("SystemType") not in _GUESTS for path in others[:_MOST_LOOKS])


def _is_inside(bmc: Visit, key: str, own: dict[str, Any]) -> bool:
    """Whether another of the system's chassis holds or feeds it. Either of the two may say so."""
    others = own.keys() - {key}
    if not others:
        return False
    if any(key in _keys(own[other], "Contains") for other in others):
        return True
    chassis = own[key]
    for _ in range(3):  # a card, in a tray, in a drawer
        if others & (_keys(chassis, "ContainedBy") | _keys(chassis, "PoweredBy")):
            return True
        chassis = bmc.find(link(chassis, "Links", "ContainedBy"))
    return False


def _with_own_supplies(bmc: Visit, candidates: Sequence[Any]) -> list[Any]:
    """Those with power cords of their own. A BMC may list the same supplies under several."""
    found, seen = [], set[str]()
    for chassis in sorted(candidates, key=lambda each: _kind(each) in _PARTS):
        supplies = objects(bmc.find(link(chassis, "Power")).get("PowerSupplies"))
        if not supplies:
            listed = bmc.find(link(bmc.find(link(chassis, "PowerSubsystem")), "PowerSupplies"))
            supplies = [bmc.find(path) for path in links(listed, "Members")[:1]]
        # Supplies with no serial number cannot be told apart, so they count as the same.
        serials = {str(each.get("SerialNumber") or "") for each in supplies}
        serials = serials - {""} or serials
        if serials and not (seen and ("" in serials | seen or serials & seen)):
            found.append(chassis)
            seen |= serials
    return found


def _kind(chassis: Any) -> str:
    return str(chassis.get("ChassisType"))


def _keys(resource: Any, relation: str) -> set[str]:
    return set(map(_key, links(resource, "Links", relation)))


def _key(path: str) -> str:
    """A BMC may spell the same path in several ways."""
    return path.lower().rstrip("/").rpartition("/redfish/v1")[2]
