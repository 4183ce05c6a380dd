"""An all-reduce that loses a switch, on each clock.

sudo .venv/bin/pytest examples/pytest/test_failover.py
"""

import pytest

TOPO = "rack:xpus=4,switches=4"


def test_three_planes_of_four_give_three_quarters_of_the_bandwidth(rackemu_run):
    def bandwidth(*faults):
        result = rackemu_run(
            "all_reduce", topo=TOPO, clock="virtual", min_bytes="32M", warmup=1, faults=faults
        )
        assert result.ok, result.error
        return result.rows[0].busbw_GBps

    # The switch fails during the warm-up, so the timed iteration shows where bandwidth settles.
    assert bandwidth("25%:sw1:down") / bandwidth() == pytest.approx(0.75, rel=0.05)


@pytest.mark.rack(TOPO)
def test_traffic_leaves_a_failed_switch_and_returns(rack):
    def frames_through_sw1():
        result = rack.run("all_reduce", min_bytes="1M")
        assert result.ok, result.error
        return sum(port.rx_frames for port in result.ports if port.node == "sw1")

    with rack.fault("sw1", "down"):
        assert frames_through_sw1() == 0
    assert frames_through_sw1() > 0
