"""A transport of your own over raw ESUN frames, tested on a rack that loses them.

sudo .venv/bin/pytest examples/pytest/test_own_transport.py
"""

import random
import select
import time

import pytest
from scapy.fields import ByteEnumField, IntField, ShortField
from scapy.layers.l2 import Ether
from scapy.packet import Packet

from rackemu.layers import ESUN, mac

ETHERTYPE = 0x88B5
HEADER_BYTES = len(Ether() / ESUN())
DATA, ACK = 1, 2
CHUNK_BYTES, WINDOW, RESEND_SECONDS = 1024, 32, 0.05


class Segment(Packet):
    fields_desc = (
        ByteEnumField("kind", DATA, {DATA: "data", ACK: "ack"}),
        IntField("number", 0),
        ShortField("length", 0),
    )


class Station:
    """Selective repeat: each segment is sent until its own ACK comes back."""

    def __init__(self, endpoint, peer, message=b""):
        self.endpoint = endpoint
        self.header = bytes(Ether(src=endpoint.mac, dst=mac(peer)) / ESUN())
        starts = range(0, len(message), CHUNK_BYTES)
        self.unacknowledged = dict(enumerate(message[at : at + CHUNK_BYTES] for at in starts))
        self.sent_at, self.received, self.resent = {}, {}, 0

    def send(self, kind, number, data=b""):
        segment = Segment(kind=kind, number=number, length=len(data))
        self.endpoint.send(self.header + bytes(segment) + data)

    def step(self):
        while frame := self.endpoint.receive_bytes(timeout=0):
            segment = Segment(frame[HEADER_BYTES:])
            if segment.kind == ACK:
                self.unacknowledged.pop(segment.number, None)
            else:
                self.received[segment.number] = bytes(segment.payload)[: segment.length]
                self.send(ACK, segment.number)
        for number, data in list(self.unacknowledged.items())[:WINDOW]:
            if (
                number not in self.sent_at
                or time.monotonic() > self.sent_at[number] + RESEND_SECONDS
            ):
                self.resent += number in self.sent_at
                self.sent_at[number] = time.monotonic()
                self.send(DATA, number, data)

    @property
    def message(self):
        return b"".join(data for _, data in sorted(self.received.items()))


# With link-level retry on, the fabric would repair every loss before the transport saw it.
@pytest.mark.rack("rack:xpus=2,switches=1", settings={"link.llr": "off"})
def test_a_message_survives_a_lossy_link(rack):
    message = random.Random(1).randbytes(500_000)
    sender = Station(rack.endpoint("xpu0", ETHERTYPE), peer=1, message=message)
    receiver = Station(rack.endpoint("xpu1", ETHERTYPE), peer=0)
    sockets = [sender.endpoint.socket, receiver.endpoint.socket]

    deadline = time.monotonic() + 60
    with rack.fault("xpu0-sw0", "loss=0.05"), rack.counting() as counted:
        while sender.unacknowledged:
            assert time.monotonic() < deadline, "the transport stalled"
            sender.step()
            receiver.step()
            select.select(sockets, [], [], RESEND_SECONDS / 2)

    assert receiver.message == message
    assert counted.totals.frames_corrupted >= 20
    assert counted.totals.llr_replays == 0
    assert sender.resent >= 20
