"""Requests nested just as deeply as the port lets through must be harmless further in."""

from contextlib import closing

from msgspec import Raw

from kvstore.protocol import encode
from kvstore_client import Client, wire
from tests.api.test_binary_port import Port, outcome_of


def nested(depth):
    return Raw(b"\x91" * depth + b"\0")


def test_no_depth_that_passes_the_port_stops_a_node(make_cluster):
    cluster = make_cluster()
    with Client(cluster.url, timeout=30) as admin:
        admin.create_namespace("app")
        table = admin.create_table("app.t")
    follower = next(node for node in cluster.nodes if node.id != cluster.leader())

    def send(*request):
        with closing(Port(follower)) as port:
            return port.send(wire.frame(encode([1, *request])))

    accepted, refused = 1, 1_000_000
    while refused - accepted > 1:
        depth = (accepted + refused) // 2
        if send("", "ping", "", 0, nested(depth)):
            accepted = depth
        else:
            refused = depth
    session = outcome_of(send(cluster.token, "open_session", "", 0, [[]]))[1][0]
    for number, depth in enumerate(range(accepted - 8, accepted - 2), 1):
        forwarded = send("no such token", "get", "app.t", 0, nested(depth))
        operations = [[b"k", b"\1", 0, 0, nested(depth)]]
        logged = send(
            cluster.token, "put", "app.t", table.id, operations, [session, number, number]
        )
        assert [outcome_of(each)[0][0] for each in (forwarded, logged)] == [
            "unauthenticated",
            "invalid",
        ]
    assert len(cluster.running()) == 3
