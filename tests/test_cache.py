import threading
from concurrent.futures import ThreadPoolExecutor

from s3store.cache import cached_property


def test_two_instances_compute_a_cached_property_at_once():
    both = threading.Barrier(2, timeout=10)

    class Slow:
        @cached_property
        def turn(self):
            return both.wait()

    with ThreadPoolExecutor(2) as threads:
        assert set(threads.map(lambda slow: slow.turn, [Slow(), Slow()])) == {0, 1}
