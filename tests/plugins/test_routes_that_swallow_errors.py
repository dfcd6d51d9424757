"""A pure route that loops is stopped even if it catches everything."""

import pytest

from redmq_client import Client, RouteError
from tests.plugins.test_discovery import write

# It gives up by itself and leaves a file, so that a broker which does not stop it fails the test, and does not hang it.
STUBBORN = """import pathlib, time
from redmq_server import Channel, router
@router.route(pure=True)
class stubborn:
    def route(self, address, message):
        ends = time.monotonic() + 5
        while time.monotonic() < ends:
            try:
                {work}
            except:
                pass
        pathlib.Path(__file__).with_name("gave-up").touch()
"""


@pytest.mark.parametrize("work", ["time.sleep(0.5)", "sorted(range(10**5), key=lambda n: -n)"])
def test_a_bare_except_does_not_keep_it_going(start_server, tmp_path, work):
    write(file := tmp_path / "stubborn.py", STUBBORN.format(work=work))
    server = start_server("--route-seconds", "0.2", plugins=[file])
    with Client(server.url) as client:
        with pytest.raises(RouteError):
            client.send("hello", "stubborn@x")
        assert client.send("hello", "plain").routed == 1
    assert not (tmp_path / "gave-up").exists()
