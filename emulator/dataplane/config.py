"""Works out the engine's configuration from a fabric, `auto` settings included."""

import math
from collections.abc import Hashable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rackemu import settings
from rackemu.dataplane._engine import lib
from rackemu.dataplane.format import Struct
from rackemu.fabric import MAX_CREDITS, Fabric
from rackemu.settings import Values
from rackemu.topologies.routing import Routes, members
from rackemu.topologies.units import MS, SECOND, US

PAUSE_FRAME_BYTES = 64
_HOST_TURN_PS = 20 * US  # between two chances to send, on XDP
_CERTAIN = 2**48
_MOST_RUNS = 4  # of neighbouring destinations; beyond this, a mask is quicker than slices
_CONGESTION = {
    "none": lib.CC_NONE,
    "window": lib.CC_WINDOW,
    "aimd": lib.CC_AIMD,
    "dcqcn": lib.CC_DCQCN,
    "nscc": lib.CC_NSCC,
}
_FLOW_CONTROL = {"none": lib.FLOW_NONE, "pfc": lib.FLOW_PFC, "cbfc": lib.FLOW_CBFC}
_BALANCE = {"flow": lib.BALANCE_FLOW, "spray": lib.BALANCE_SPRAY, "adaptive": lib.BALANCE_ADAPTIVE}


def byte_ps(bits_per_second: float | None) -> int:
    """Picoseconds a byte, with 16 fractional bits; 0 for no limit."""
    return max(round(8 * SECOND * 65536 / bits_per_second), 1) if bits_per_second else 0


def _hazard(chance: float) -> float:
    return -math.log1p(-chance) * _CERTAIN if chance < 1 else 16 * _CERTAIN


class PortKind(NamedTuple):
    """Ports whose settings are all the same."""

    values: Values  # with every `auto` worked out
    needed_headroom: int
    struct: Struct


class RouteTable(NamedTuple):
    routes: NDArray[np.uint32]  # by node and destination
    hops: NDArray[np.uint32]


def _enter(row: NDArray[np.uint32], destinations: int, entry: int) -> None:
    edges = destinations ^ destinations << 1
    if edges.bit_count() <= 2 * _MOST_RUNS:
        bounds = members(edges)
        for start, end in zip(bounds, bounds, strict=True):
            row[start:end] = entry
        return
    packed = np.frombuffer(destinations.to_bytes((len(row) + 7) // 8, "little"), np.uint8)
    row[np.unpackbits(packed, count=len(row), bitorder="little").view(np.bool_)] = entry


def route_table(routes: Routes, columns: int) -> RouteTable:
    """The routes to the nodes numbered below `columns`."""
    table, wanted = np.zeros((len(routes.groups), columns), np.uint32), (1 << columns) - 1
    hops: list[int] = []
    for row, groups in zip(table, routes.groups, strict=True):
        for destinations, choices in groups:
            if destinations & wanted:
                _enter(row, destinations & wanted, len(hops) << lib.ROUTE_SHIFT | len(choices))
                hops += [port | lib.HOP_BEFORE_WRAP * before_wrap for port, before_wrap in choices]
    return RouteTable(table, np.array(hops or [0], np.uint32))


class Config:
    def __init__(self, fabric: Fabric) -> None:
        self.fabric = fabric
        self._largest = fabric.layout.largest_frame()
        self._full_frame = fabric.layout.frame_bytes("write", fabric.values["frame.payload"])
        self.kinds: list[PortKind] = []
        self.kind_of = self._sort_ports()

    def _sort_ports(self) -> list[int]:
        fabric, topology = self.fabric, self.fabric.topology
        ends, links = topology.port_nodes, range(len(topology.links))
        link_keys = [_key(fabric.link_values.get(link)) for link in links]
        node_keys = [
            (node < topology.xpus, _key(fabric.node_values.get(node)))
            for node in range(topology.nodes)
        ]
        examples = dict(zip(link_keys, links, strict=True))
        rate_of = {key: fabric.values_at(link=link)["link.rate"] for key, link in examples.items()}
        rates = [rate_of[key] for key in link_keys]
        fastest = [
            max((rates[port // 2] for port in ports), default=0) for ports in topology.node_ports
        ]
        numbers: dict[Hashable, int] = {}
        kind_of = []
        for port, node in enumerate(ends):
            link, peer = port // 2, ends[port ^ 1]
            keeps_up = rates[link] >= fastest[peer]
            state = link in fabric.down, link in fabric.disabled
            key = link_keys[link], node_keys[node], node_keys[peer], keeps_up, state
            if key not in numbers:
                numbers[key] = len(self.kinds)
                self.kinds.append(self._port_kind(port, keeps_up))
            kind_of.append(numbers[key])
        return kind_of

    def _pipeline_ps(self, node: int, values: Values) -> int:
        return int(values["xpu.latency" if node < self.fabric.topology.xpus else "switch.latency"])

    def _port_kind(self, port: int, keeps_up: bool) -> PortKind:
        fabric, topology, link = self.fabric, self.fabric.topology, port // 2
        node, peer = topology.port_nodes[port], topology.port_nodes[port ^ 1]
        own, far = fabric.values_at(node, link), fabric.values_at(peer, link)
        per_byte = byte_ps(own["link.rate"] / fabric.flit_overhead)
        bytes_per_ps = 65536 / per_byte
        flight = (
            own["link.delay"]
            + own["link.fec_latency"]
            + own["link.macsec"] * own["link.macsec_latency"]
        )
        pipelines = self._pipeline_ps(node, own), self._pipeline_ps(peer, far)
        largest = fabric.wire_bytes(self._largest) + 2 * own["frame.flit_payload"]

        # From a frame's first bit leaving until its ACK is back.
        round_trip = 2 * flight + max(pipelines) + math.ceil(largest / bytes_per_ps)
        own["link.llr_timer"] = own["link.llr_timer"] or 2 * round_trip
        own["link.llr_buffer"] = own["link.llr_buffer"] or min(
            math.ceil(2 * round_trip * bytes_per_ps), 2**30
        )
        # The pause waits behind one frame, and the sender finishes another. Replays ignore it.
        reaction = 2 * flight + pipelines[0] + own["link.pfc_response"]
        needed = (
            math.ceil(reaction * bytes_per_ps) + 4 * largest + fabric.wire_bytes(PAUSE_FRAME_BYTES)
        )
        needed += own["link.llr_buffer"] + largest if own["link.llr"] else 0
        if own["link.pfc_headroom"] is None:
            own["link.pfc_headroom"] = min(needed, 2**31)
        if own["link.credit_bytes"] is None:
            own["link.credit_bytes"] = min(
                far["switch.buffer"], MAX_CREDITS * own["link.credit_size"]
            )

        cuts_through = peer >= topology.xpus and far["switch.mode"] == "cut_through" and keeps_up
        struct = {
            "byte_ps": per_byte,
            "wire_byte_ps": per_byte,
            "flight_ps": flight,
            "pipeline_ps": pipelines[1],
            "loss": {
                "per_frame": round(_hazard(own["link.loss"])),
                "per_byte": min(
                    round(8 * _hazard(own["link.ber"]) * fabric.flit_overhead), _CERTAIN
                ),
            },
            "buffer_bytes": own["switch.buffer"],
            "ecn_min": own["switch.ecn_min"],
            "ecn_max": own["switch.ecn_max"],
            "cut_through": cuts_through,
            "retry": own["link.llr"],
            "flow_control": _FLOW_CONTROL[own["link.flow_control"]],
            "down": link in fabric.down,
            "disabled": link in fabric.disabled,
            "credit_limit": own["link.credit_bytes"] // own["link.credit_size"],
            "xoff_bytes": own["switch.buffer"],
            "xon_bytes": max(own["switch.buffer"] - 2 * largest, own["switch.buffer"] // 2),
            "headroom_bytes": own["link.pfc_headroom"],
            "replay_bytes": own["link.llr_buffer"],
            "max_replays": own["link.llr_max_replays"],
            "replay_timer_ps": own["link.llr_timer"],
            "credit_resync_ps": own["link.credit_resync"],
            "pause_response_ps": own["link.pfc_response"],
            "watchdog_ps": own["link.pfc_watchdog"] or 0,
        }
        return PortKind(own, needed, struct)

    def engine_ports(self) -> list[Struct]:
        """Under XDP the engine's ports only take turns among connections."""
        if not self.fabric.on_xdp:
            return [kind.struct for kind in self.kinds]
        unmarked = {"ecn_min": 2**31, "ecn_max": 2**31, "buffer_bytes": 2**31}
        kept = ("wire_byte_ps", "disabled")
        return [{key: kind.struct[key] for key in kept} | unmarked for kind in self.kinds]

    def node(self, node: int) -> Struct:
        fabric, values = self.fabric, self.fabric.values_at(node)
        is_xpu = node < fabric.topology.xpus
        timed, slowdown = is_xpu and not fabric.on_xdp, values["xpu.slowdown"] if is_xpu else 1
        memory_rate = values["xpu.memory_rate"]
        if memory_rate is None and slowdown > 1:
            # A slow XPU with no stated memory rate feeds its ports at a fraction of theirs.
            memory_rate = fabric.node_rate(node)
        # A switch's reducer sits mid-pipeline, and frames have paid for all of that on the way in.
        return {
            "nic_ps": timed * values["xpu.latency"],
            "memory_byte_ps": round(timed * slowdown * byte_ps(memory_rate)),
            "reduce_byte_ps": round(timed * slowdown * byte_ps(values["xpu.reduce_rate"])),
            "slowdown": slowdown,
            "shared_bytes": values["switch.shared_buffer"],
            "shared_alpha": values["switch.shared_alpha"],
            "forwards": not is_xpu or fabric.topology.xpus_forward,
            "trims": values["switch.trim"],
            "strict": values["switch.scheduler"] == "strict",
            "balance": _BALANCE[values["switch.balance"]],
            "weights": [*values["switch.weights"], *[1] * lib.LANES][: lib.LANES],
        }

    def _most(self, key: str) -> int:
        return int(max(kind.struct[key] for kind in self.kinds))

    def _slowest_ps(self, wire_bytes: float) -> int:
        return round(wire_bytes * self._most("byte_ps") / 65536)

    @cached_property
    def base_rtt_ps(self) -> int:
        """A full frame and its ACK on the longest path, with the slowest links' figures."""
        fabric, links = self.fabric, self.fabric.all_routes.longest
        nic, switch = max(fabric.every("xpu.latency")), max(fabric.every("switch.latency"))
        frames = fabric.wire_bytes(self._full_frame) + fabric.wire_bytes(
            fabric.layout.frame_bytes("ack")
        )
        frames += 2 * fabric.values["frame.flit_payload"]
        cuts_through = (
            fabric.every("switch.mode") == ["cut_through"] and not fabric.topology.xpus_forward
        )
        waits = 2 * links * self._most("flight_ps") + 2 * (links - 1) * switch + 3 * nic
        return int(waits + self._slowest_ps(frames * (1 if cuts_through else links)))

    def _may_flush(self, port: Struct) -> bool:
        hazard = port["loss"]["per_frame"] + port["loss"]["per_byte"] * self._largest
        # A replay fails if its frame is lost again, or its ACK is.
        return bool(min(2 * hazard / _CERTAIN, 1) ** port["max_replays"] > 1e-9)

    @cached_property
    def loses_frames(self) -> bool:
        """Whether the transport should expect loss, and so keep a short timer."""
        if self.fabric.on_xdp:
            return not all(self.fabric.every("link.llr"))
        return any(
            not port["flow_control"]
            or port["watchdog_ps"]
            or (port["retry"] and self._may_flush(port))
            or (not port["retry"] and (self.fabric.has_faults or any(port["loss"].values())))
            or (port["flow_control"] == lib.FLOW_PFC and port["headroom_bytes"] < needed)
            for _, needed, port in self.kinds
        )

    @cached_property
    def _loss_timeout_ps(self) -> int:
        """Long enough for a frame to wait in a full queue at every switch on its way."""
        if self.fabric.on_xdp:
            return 10 * MS
        buffered = self._most("buffer_bytes") + max(self.fabric.every("switch.shared_buffer"))
        queues = max(self.fabric.all_routes.longest - 1, 1)
        replays = 2 * self._most("replay_timer_ps") if self._most("retry") else 0
        return 3 * self.base_rtt_ps + replays + self._slowest_ps(buffered * (queues + 1))

    @cached_property
    def transport_values(self) -> dict[str, Any]:
        """The rack's settings, with the transport's `auto`s worked out."""
        fabric, values = self.fabric, dict(self.fabric.values)
        fastest = min(kind.struct["byte_ps"] for kind in self.kinds)
        in_flight = self.base_rtt_ps * 65536 // fastest
        # A lossless fabric can hold a frame for as long as it takes to drain every buffer.
        patient = SECOND if fabric.on_xdp else max(self._slowest_ps(2**30), 100 * self.base_rtt_ps)
        window = (
            in_flight * 3 // 2 if values["transport.cc"] == "window" else max(4 * in_flight, 2**22)
        )
        trims = values["switch.trim"] and values["link.flow_control"] == "none"
        automatic = {
            "transport.recovery": fabric.recovery,
            "transport.window": min(window, 2**30),
            "transport.timeout": self._loss_timeout_ps if self.loses_frames else patient,
            "transport.ack_bytes": 2**16 if fabric.on_xdp else 2**14,
            "nscc.target": self.base_rtt_ps * (3 if trims else 4) // 4,
        }
        return values | {key: value for key, value in automatic.items() if values[key] is None}

    def transport(self) -> Struct:
        values, on_xdp = self.transport_values, self.fabric.on_xdp
        frames = 4 * values["transport.window"] // values["frame.payload"]
        congestion = (
            "none" if on_xdp and values["transport.cc"] == "nscc" else values["transport.cc"]
        )
        return {
            "payload_bytes": values["frame.payload"],
            "frame_bytes": self._full_frame,
            "ack_bytes": values["transport.ack_bytes"],
            "window_bytes": values["transport.window"],
            # Half of a 16-bit PSN's range would do; the rest allows for duplicates.
            "window_frames": min(max(1 << frames.bit_length(), 4096), 2**14),
            "selective": values["transport.recovery"] == "selective",
            "spray": values["switch.balance"] == "spray",
            "in_order": values["switch.balance"] == "flow",
            "congestion": _CONGESTION[congestion],
            "base_rtt_ps": 0 if on_xdp else self.base_rtt_ps,
            "timeout_ps": values["transport.timeout"],
            "reroute_timeout_ps": min(self._loss_timeout_ps, values["transport.timeout"]),
            "ack_delay_ps": 100 * US if on_xdp else self.base_rtt_ps,
            "flush_ps": values["transport.flush"],
            "pacing_slack_ps": on_xdp * max(self._slowest_ps(2 * self._full_frame), _HOST_TURN_PS),
            "target_delay_ps": values["nscc.target"],
            "dcqcn_gap_ps": values["dcqcn.gap"],
            "dcqcn_timer_ps": values["dcqcn.timer"],
            "dcqcn_alpha_ps": values["dcqcn.alpha_timer"],
            "dcqcn_gain": values["dcqcn.gain"],
            "dcqcn_step": values["dcqcn.step"],
        }

    def stall_ps(self, dilation: float | None) -> int:
        """How long nothing may be delivered before the run is given up."""
        timeout = self.transport_values["transport.timeout"]
        if self.fabric.on_xdp:
            return int(max(4 * SECOND, 3 * timeout))
        slow_timers = 4 * max(self._most("credit_resync_ps"), self._most("watchdog_ps"))
        modelled = int(max((400 if self.loses_frames else 4) * timeout, slow_timers))
        if dilation is None:
            return modelled
        # A dilated clock would take minutes to get that far.
        least = (
            10 * min(timeout, self._loss_timeout_ps) if self.loses_frames else 4 * self.base_rtt_ps
        )
        return max(round(5 * SECOND / dilation), least, 4 * self._most("watchdog_ps"))

    def shown(self) -> dict[str, str]:
        """Every effective setting, as text that --set accepts."""
        values = dict(self.transport_values)
        for key in ("link.llr_timer", "link.llr_buffer", "link.pfc_headroom", "link.credit_bytes"):
            if values[key] is None and not self.fabric.on_xdp:
                values[key] = max(kind.values[key] for kind in self.kinds)
        return {key: settings.show(key, value) for key, value in values.items()}


def _key(layer: Values | None) -> Hashable:
    return frozenset(layer.items()) if layer else None
