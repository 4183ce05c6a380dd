// A frame's way through a node: in from a link or from the XPU, and out to a link or to the XPU.
#pragma once
#include "xdp/phantom.h"
#include "xdp/receive.h"
#include "xdp/replay.h"

enum {
    FIRST_NIC_IFINDEX = FIRST_PORT_IFINDEX + PORTS,
    FIRST_XPU_IFINDEX = FIRST_NIC_IFINDEX + XPUS
};

INLINE u32 balance(u32 node, const u8 *header, const u8 *end, enum frame_kind kind, u32 choices,
                   bool originated)
{
    bool fabric = kind == FRAME_FABRIC && header + framing.header_bytes <= end;
    // An XPU's NIC picks its own port, through the flow label.
    if (fabric && originated && has_label(&framing, header))
        return (u32)field_get(header, &framing.label) % choices;
    struct xdp_node *own = node_at(node);
    u64 salt = own ? own->salt : 0;
    return pick(fabric ? fabric_hash(&framing, header, salt) : ordinary_hash(header, end, salt),
                choices);
}

// Finds the egress port. The kernel's work between two frames empties the nearest cache, so each
// table that is read here costs a miss.
INLINE bool route(struct end *out, u32 node, const u8 *header, const u8 *end, enum frame_kind kind,
                  u32 destination, bool originated)
{
    u64 *entry = destination < XPUS ? route_at(node * XPUS + destination) : 0;
    u64 found = entry ? SHARED(*entry) : 0;
    u32 choices = found & ((1 << ROUTE_SHIFT) - 1), first = found >> ROUTE_SHIFT;
    if (choices <= 1)
        return choices && find_end(out, first);
    u64 *hop = hop_at(first + balance(node, header, end, kind, choices, originated));
    return hop && find_end(out, *hop);
}

// Sends a frame that has room for its wrapper.
INLINE int egress(struct xdp_md *context, const struct end *out, u32 bytes, enum frame_kind kind)
{
    u32 flags = out->port->flags, wire = wire_bytes(bytes, kind);
    if (RARELY(flags & PORT_DOWN))
        return drop(out, COUNT_LINK_DOWN_DROPS);
    if (kind == FRAME_FABRIC && phantom_marks(out, wire)) {
        u8 *header = frame_start(context) + WRAPPER_BYTES;
        if (header + framing.header_bytes <= frame_end(context) && mark_congested(&framing, header))
            count(out, COUNT_ECN_MARKED);
    }
    if (RETRY_PORTS && flags & PORT_RETRY)
        return send_with_retry(context, out, bytes, wire);
    wrap(context, WRAP_FRAME, 0, 0, 0);
    count_transmission(out, wire);
    return bpf_redirect(FIRST_PORT_IFINDEX + out->index, 0);
}

// What never reaches a port is counted on the XPU's first.
INLINE int drop_at_source(u32 xpu, enum counter reason)
{
    struct xdp_node *own = node_at(xpu);
    struct end first;
    if (!own || !find_end(&first, own->first_port))
        return XDP_ABORTED;
    count(&first, COUNT_FRAMES_SENT);
    return drop(&first, reason);
}

INLINE int xpu_ingress(struct xdp_md *context)
{
    u32 xpu = context->ingress_ifindex - FIRST_NIC_IFINDEX, bytes = buffer_bytes(context);
    u8 *header = frame_start(context), *end = frame_end(context);
    enum frame_kind kind = classify(&framing, header, end);
    if (kind == FRAME_MALFORMED || bytes > MAX_FRAME || header + ETHERNET_BYTES > end)
        return drop_at_source(xpu, COUNT_MALFORMED_DROPS);
    u32 destination;
    if (kind == FRAME_FABRIC && header + framing.header_bytes <= end) {
        destination = fabric_destination(&framing, header);
    } else {
        resolve_mac(header, end);
        destination = ordinary_destination(header);
    }
    struct end out;
    if (!route(&out, xpu, header, end, kind, destination, true))
        return drop_at_source(xpu, COUNT_NO_ROUTE_DROPS);
    count(&out, COUNT_FRAMES_SENT);
    if (bpf_xdp_adjust_head(context, -WRAPPER_BYTES))
        return drop(&out, COUNT_HOST_DROPS);
    return egress(context, &out, bytes, kind);
}

INLINE int deliver_or_forward(struct xdp_md *context, const struct end *in, u32 bytes,
                              enum frame_kind kind)
{
    u8 *header = frame_start(context) + WRAPPER_BYTES, *end = frame_end(context);
    if (kind == FRAME_MALFORMED || header + ETHERNET_BYTES > end)
        return drop(in, COUNT_MALFORMED_DROPS);
    bool fabric = kind == FRAME_FABRIC && header + framing.header_bytes <= end;
    u32 node = in->port->node;
    u32 destination = fabric ? fabric_destination(&framing, header) : ordinary_destination(header);
    if (node < XPUS) {
        if (destination == node) {
            if (bpf_xdp_adjust_head(context, WRAPPER_BYTES))
                return drop(in, COUNT_HOST_DROPS);
            count(in, COUNT_FRAMES_DELIVERED);
            return bpf_redirect(FIRST_NIC_IFINDEX + node, 0);
        }
        if (!XPUS_FORWARD)
            return drop(in, COUNT_NO_ROUTE_DROPS);
    }
    if (fabric && !spend_hop(&framing, header))
        return drop(in, COUNT_TTL_DROPS);
    struct end out;
    if (!route(&out, node, header, end, kind, destination, false))
        return drop(in, COUNT_NO_ROUTE_DROPS);
    count(&out, COUNT_XDP_FORWARDED);
    return egress(context, &out, bytes, kind);
}

INLINE int link_ingress(struct xdp_md *context)
{
    struct end in;
    if (!find_end(&in, context->ingress_ifindex - FIRST_PORT_IFINDEX))
        return XDP_ABORTED;
    u32 bytes = buffer_bytes(context) - WRAPPER_BYTES;
    u8 *start = frame_start(context), *end = frame_end(context);
    if (start + WRAPPER_BYTES > end || bytes > MAX_FRAME)
        return drop(&in, COUNT_MALFORMED_DROPS);
    struct wrapper wrapper = *(struct wrapper *)start;

    if (RARELY(wrapper.type != WRAP_FRAME)) {
        if (!RETRY_PORTS || !(in.port->flags & PORT_RETRY) ||
            (wrapper.type != WRAP_CARRIER && wrapper.type != WRAP_RETURNED))
            return drop(&in, COUNT_MALFORMED_DROPS);
        if (in.port->flags & PORT_DOWN)
            return XDP_DROP;
        return wrapper.type == WRAP_CARRIER ? return_carrier(context, &in, wrapper)
                                            : refill(context, &in, wrapper, bytes);
    }
    enum frame_kind kind = classify(&framing, start + WRAPPER_BYTES, end);
    int verdict = receive(context, &in, wrapper, bytes, kind);
    return verdict == ACCEPTED ? deliver_or_forward(context, &in, bytes, kind) : verdict;
}

INLINE int xpu_arrival(struct xdp_md *context)
{
    struct tally *tally = tally_at(context->ingress_ifindex - FIRST_XPU_IFINDEX);
    if (tally)
        tally->reached_xpu++;
    return XDP_PASS;
}
