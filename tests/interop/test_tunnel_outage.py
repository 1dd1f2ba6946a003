"""Mosquitto and Paho, through the outages in support/outage.py."""

from operator import attrgetter

from support.outage import KILLS


def test_qos_0_loses_nothing_and_nobody_reconnects(outage):
    result, publisher = outage.result(), attrgetter("topic")
    for received in result.received:
        assert sorted(received, key=publisher) == sorted(result.sent, key=publisher)
    for log in result.logs:
        assert log.count("tunnel resumed") >= KILLS
        assert log.count("tunnel up") == 1
        assert "reason=" not in log
