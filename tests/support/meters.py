"""Meters for the BMCs on loopback. The Redfish resources have the shapes of DMTF's mockups."""

import socket
import struct
import threading

from tests.support.bmcs import SYSTEMS, Redfish, address_of, bound_socket

CHASSIS = "/redfish/v1/Chassis"


def to(*paths):
    return [{"@odata.id": path} for path in paths]


def metrics(watts, **counters):
    """An EnvironmentMetrics, as in `metrics(374, EnergykWh=2)`."""
    return {
        "@odata.type": "#EnvironmentMetrics.v1_5_0.EnvironmentMetrics",
        "TemperatureCelsius": {"Reading": 39},
        "PowerWatts": {"Reading": watts, "DataSourceUri": f"{CHASSIS}/1U/Sensors/TotalPower"},
        "PowerLimitWatts": {"SetPoint": 500, "AllowableMax": 1000, "AllowableMin": 150},
        "FanSpeedsPercent": [{"Reading": 45, "SpeedRPM": 1900}, {"Reading": 55, "SpeedRPM": 2100}],
        **{name: {"Reading": count} for name, count in counters.items()},
    }


def power(watts, supplies=("A1", "A2")):
    """The older Power. `supplies` has the serial numbers, and each is rated at 750 W."""
    control = {"MemberId": "0", "Name": "System Input Power", "PowerConsumedWatts": watts}
    control |= {"PowerCapacityWatts": 800, "PowerLimit": {"LimitInWatts": 500}}
    control["PowerMetrics"] = {"IntervalInMin": 30, "AverageConsumedWatts": 319}
    supply = {"PowerCapacityWatts": 750, "PowerInputWatts": 900, "LastPowerOutputWatts": 325}
    return {
        "@odata.type": "#Power.v1_7_3.Power",
        "PowerControl": [control],
        "PowerSupplies": [{**supply, "SerialNumber": serial} for serial in supplies],
    }


def system(name, *chassis, kind="Physical"):
    links = {"Chassis": to(*(f"{CHASSIS}/{each}" for each in chassis))}
    return {f"{SYSTEMS}/{name}": {"SystemType": kind, "Links": links}}


def chassis(name, kind="RackMount", systems=("1",), inside="", contains=(), **parts):
    """The chassis and its `parts`, such as `Power=power(344)`, by path."""
    path = f"{CHASSIS}/{name}"
    links = {"ComputerSystems": to(*(f"{SYSTEMS}/{each}" for each in systems))}
    links["Contains"] = to(*(f"{CHASSIS}/{each}" for each in contains))
    if inside:
        links["ContainedBy"] = {"@odata.id": f"{CHASSIS}/{inside}"}
    own = {"ChassisType": kind, "Links": links}
    own |= {part: {"@odata.id": f"{path}/{part}"} for part in parts}
    return {path: own, **{f"{path}/{part}": body for part, body in parts.items() if body}}


def server(**parts):
    """One system in one chassis."""
    return system("1", "1U") | chassis("1U", **parts)


class MeteredRedfish(Redfish):
    """`resources` has what it serves beside the power switch, by path."""

    def __init__(self, cert, key, resources, state="On"):
        super().__init__(cert, key, state)
        self.keeps_alive = True
        self.serve(resources)

    def serve(self, resources):
        self.resources = resources
        self.systems = [path.rpartition("/")[2] for path in resources if path.startswith(SYSTEMS)]

    def resource(self, path):
        if path == CHASSIS:
            paths = (each for each in self.resources if each.rpartition("/")[0] == CHASSIS)
            return {"Members": to(*paths)}
        return self.resources.get(path)

    def asked_for(self, part):
        return sum(path.endswith(f"/{part}") for _, path in list(self.requests))


class DcmiProxy:
    """Stands before ipmi_sim, which has no DCMI, and puts a reading in place of its refusal.

    It needs cipher suite 1, under which a login is checked but packets are not sealed.
    """

    def __init__(self, simulator_port):
        self.code, self.watts, self.is_active = 0, 197, True
        self._simulator = ("127.0.0.1", simulator_port)
        self._socket = bound_socket(socket.SOCK_DGRAM)
        self.address = address_of(self._socket)
        self._thread = threading.Thread(target=self._relay, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._socket.sendto(b"", self._socket.getsockname())
        self._thread.join()
        self._socket.close()

    def _relay(self):
        client = None
        while True:
            packet, sender = self._socket.recvfrom(2048)
            if not packet:
                return
            if sender == self._simulator:
                self._socket.sendto(self._rewritten(packet), client)
            else:
                client = sender
                self._socket.sendto(packet, self._simulator)

    def _rewritten(self, packet):
        head, message = packet[:14], packet[16:]
        is_plain_message = head[4:6] == b"\x06\x00"
        if not (is_plain_message and (message[1] >> 2, message[5]) == (0x2D, 0x02)):
            return packet
        # Get Power Reading: the watts now, least, most and mean; a time, a period and the state.
        values = (0xDC, self.watts, 6, 304, 49, 1_700_000_000, 1000, 0x40 * self.is_active)
        body = message[3:6] + bytes([self.code])
        body += b"" if self.code else struct.pack("<B4H2IB", *values)
        message = message[:3] + body + bytes([-sum(body) % 256])
        return head + struct.pack("<H", len(message)) + message
