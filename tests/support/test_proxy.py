import pytest

from tests.support.buckets import BIG, open_client
from tests.support.proxy import Proxy


@pytest.mark.parametrize("process", [False, True])
def test_counts(s3_options, process):
    with Proxy(s3_options["endpoint_url"], options=s3_options, process=process) as wire:
        client = open_client(wire.options)
        client.put("warm", b"")
        with wire.measure(0.5) as cost:
            client.runtime.map(lambda key: client.put(key, b"123"), "abcdef")
            client.get("a", limit=BIG)
        client.put("later", b"")
    assert (cost.requests, cost.trips, cost.sent, cost.received) == (7, 2, 18, 3)


def test_a_dropped_write_lands(wire, s3_options):
    with wire.faults(drop=1), pytest.raises(Exception, match="no whole reply"):
        open_client(wire.options).swap("k", b"1", None)
    assert open_client(s3_options).get("k", limit=BIG).data == b"1"
