"""The default algorithm, by size and topology. It never looks at the framing."""

from rackemu.fabric import Fabric
from rackemu.topologies.units import SECOND
from rackemu.workloads.collective import ROOTED, Call

# A ring waits for the fabric's latency once a step, so a step must be this much longer than that.
_RING_FROM = 8
# Past this, the connections of a direct exchange cost an XPU more than its single step saves.
_MOST_DIRECT_RANKS = 128
_PAGE_BYTES = 4096


def bandwidth_delay_bytes(fabric: Fabric) -> int:
    """What an XPU can send in the time that a frame takes to cross the rack."""
    values, links = fabric.values, fabric.all_routes.longest
    if values["collective.bdp"]:
        return int(values["collective.bdp"])
    delay = fabric.values_at(link=fabric.topology.node_ports[0][0] // 2)["link.delay"]
    hop = "switch.latency" if fabric.topology.switches else "xpu.latency"
    latency = links * delay + (links - 1) * values[hop] + 2 * values["xpu.latency"]
    latency += values["collective.step_overhead"]
    return max(int(fabric.node_rate(0) * latency // (8 * SECOND)), _PAGE_BYTES)


def by_size_and_topology(call: Call, fabric: Fabric) -> str:
    if call.name in ("alltoall", "sendrecv"):
        return "direct"
    ranks, size, links = call.ranks, call.size_bytes, fabric.all_routes.longest
    if fabric.on_xdp:
        # The host's time goes on frames, and a ring sends many small ones for a small call.
        if call.name in ROOTED or size >= ranks * _PAGE_BYTES:
            return "ring"
        return "tree" if call.name == "all_reduce" else "halving_doubling"
    bdp = bandwidth_delay_bytes(fabric)
    if call.name in ROOTED:
        # On a mesh the root has a link to each rank. Elsewhere it sends every copy down the same.
        if links == 1 or size * ranks <= bdp * ranks.bit_length():
            return "direct"
        return "ring" if size >= _RING_FROM * bdp * ranks else "tree"
    if links == 1:
        return "direct"
    if size >= _RING_FROM * bdp * ranks:
        return "ring"
    is_small, are_few = size < _RING_FROM * bdp, ranks <= _MOST_DIRECT_RANKS
    if is_small and not are_few:
        return "hierarchical" if call.name == "all_reduce" else "halving_doubling"
    if not is_small and (links > 2 or not are_few):
        return "hierarchical"
    # Once bandwidth rules, two even levels are as fast as one, with far fewer connections.
    splits_evenly = ranks > 16 and any(ranks % count == 0 for count in range(3, ranks // 3 + 1))
    two_levels = call.name == "all_reduce" and splits_evenly and not is_small
    return "hierarchical" if two_levels else "direct"
