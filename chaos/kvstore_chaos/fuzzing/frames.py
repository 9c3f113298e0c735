"""The binary port, from the bytes of a frame to the log and back."""

from random import Random
from typing import Any

import msgpack

from kvstore.protocol import encode
from kvstore_chaos.fuzzing.furnishing import MESSAGE, PLAN, TABLES, TOKEN, VALUE
from kvstore_chaos.fuzzing.stage import OnStage, Socket, Stage
from kvstore_chaos.simulator.cluster import ADMIN_TOKEN
from kvstore_client import limits, wire

_ODD: list[Any] = [
    *(None, True, False, 0, 1, -1, -2, 2**31, 2**63 - 1, 2**63, -(2**63), 0.5, float("nan")),
    *("", "\0", "app", "app.", "a.b.c", "é" * 256, *TABLES, b"", b"\xff", b"\xc1", b"\0\0s"),
    *([], [[]], {}, {1: 1}, {"a": "b"}, limits.MAX_SECONDS * 1000, limits.MAX_RETRY_MS),
]


class Frames(OnStage):
    """An input that starts with the protocol's version is a stream. Any other is one body."""

    def seeds(self) -> list[bytes]:
        bodies = [encode(request) for request in sample_requests(self.stage)]
        return [*bodies, wire.frame(bodies[0]) * 2]

    def deliver(self, data: bytes) -> Socket:
        if data[:1] == bytes([wire.VERSION]):
            middle = data[-1] % len(data)
            socket = self.stage.send(data[:middle], data[middle:])
        else:
            socket = self.stage.send(wire.frame(self._renumbered(data)))
        socket.outcomes()  # each must be well formed
        return socket

    def _renumbered(self, body: bytes) -> bytes:
        """Or else the node would take every write for a repeat. Only id 1 is renumbered."""
        request = _unpacked(body)
        if not isinstance(request, list) or len(request) < 7 or request[0] != 1:
            return body
        request[6] = self.stage.once(str(request[1]))
        return bytes(msgpack.packb(request))

    def mutate(self, data: bytes, random: Random) -> bytes | None:
        """Changes one part of a body and leaves it msgpack, which changing bytes seldom does."""
        request = _unpacked(data)
        if not isinstance(request, list) or len(request) < 6:
            return None
        holder, at = request, 5 if random.random() < 0.8 else random.randrange(len(request))
        while isinstance(holder[at], list) and holder[at] and random.random() < 0.9:
            holder, at = holder[at], random.randrange(len(holder[at]))
        item, chance = holder[at], random.random()
        if chance < 0.15:
            holder.insert(at, item)
        elif chance < 0.25:
            holder.append(random.choice(_ODD))
        elif chance < 0.5 and type(item) is int and abs(item) < 2**62:
            holder[at] += random.choice((-2, -1, 1, 2, 1000))
        else:
            alike = [each for each in _ODD if type(each) is type(item)]
            holder[at] = random.choice(alike if alike and chance < 0.8 else _ODD)
        return bytes(msgpack.packb(request))


def _unpacked(body: bytes) -> Any:
    try:
        return msgpack.unpackb(body, strict_map_key=False)
    except (ValueError, TypeError, OverflowError):
        return None


def sample_requests(stage: Stage) -> list[list[Any]]:
    """A sound request of each verb. Those that end something come after those that use it."""
    key, page, part, group = b"k", [b"", b"z", 9, False], stage.participant, "app.group"
    steps = [
        ["check", key, wire.IF_EXISTS],
        ["put", b"leased", VALUE, 0, 0, stage.lease],
        ["incr", b"n", 1, 1000, None, 9],
        ["delete", b"gone", 0],
    ]
    plain = {
        "get": key,
        "get_many": [key, b"n"],
        "scan": page,
        "put": [key, VALUE, 0, 0],
        "delete": [b"n", 0],
    }
    richer = {"put_many": [[[key, VALUE]], 1000], "incr": [b"n", 1, 0, None, None]}
    eventual = {
        "add": [b"set", [VALUE]],
        "discard": [b"set", [VALUE]],
        "watch": [b"", False, None, 0],
    }
    on_tables: dict[str, dict[str, Any]] = {
        "app.quorum": plain,
        "app.eventual": plain | richer | eventual,
        "app.kept": richer | {"versions": key, "resolve": [key, VALUE, 0, ["00"]]},
        "app.strong": {
            **plain,
            **richer,
            "touch": [key, 1000],
            "watch": [b"", False, 1, 1],
            "tx_get": [part, b"t"],
            "tx_get_many": [part, [b"t"]],
            "tx_scan": [part, [b"t", b"u", 9, True]],
            "tx_write": [part, 0, [["put", b"t", VALUE, 0, 0], ["incr", b"u", 1]]],
        },
    }
    as_service: dict[str, Any] = {
        "ping": [],
        "status": [],
        "open_session": [],
        "list_namespaces": [],
        "create_table": ["app.new", "eventual", {"cache_ttl": 1}, True],
        "list_tables": ["app"],
        "grant": ["app.strong", "other", True],
        "list_grants": ["app.strong"],
        "atomic": [[*(["app.strong", step] for step in steps), ["app.topic", MESSAGE]]],
        "grant_lease": [100],
        "renew_lease": [stage.lease],
        "tx_begin": ["read_uncommitted", 100, b"once"],
        "tx_join": [stage.handle, 0, None],
        "tx_message": [part, 1, "app.topic", MESSAGE],
        "tx_leave": [stage.joined, True],
        "tx_check": [part, [], None, b"", stage.xid],
        "tx_commit": [part, [], None, b"", ""],
        "create_topic": ["app.changes", True, 9, 9000],
        "capture": ["app.strong", "app.changes"],
        "grant_topic": ["app.topic", "other", True, True],
        "subscribe": ["app.topic", "app.second", 100, [100], 1, None],
        "publish": ["app.topic", MESSAGE],
        "await_messages": ["app.topic", group, 1, 1],
        "take": ["app.topic", group, 2, 100],
        "extend": [stage.receipt, 1000],
        "fail": [stage.receipt, "reject", "why", None],
        "ack": stage.receipt,
        "ack_many": [[stage.receipt]],
        "list_topics": [None],
        "describe_topic": ["app.topic"],
        "message_progress": ["app.topic", 1],
        "list_unfinished": ["app.topic", 0, 9],
        "list_dead_letters": ["app.topic", group, 0, 9],
        "replay_dead_letters": ["app.topic", group, [1]],
        "drop_dead_letters": ["app.topic", group, [1]],
        "list_endpoints": ["app"],
        "describe_chain": ["app.chain"],
        "open_producer": ["app.producer", "", 100, [100], 1],
        "prepare_half": ["app.producer", "another", "app.topic", MESSAGE, 1],
        "decide_half": ["app.producer", "half", True],
        "expose_step": [["app.step", "", 100, [100], 1], ["other"]],
        "start_workflow": ["app.tcc", "tcc", VALUE, [*PLAN, ["late", "app.step", 0, 1, VALUE]]],
        "reply": ["reply", stage.command, VALUE, None],
        "await_workflow": ["app.saga", 1],
        "describe_workflow": ["app.saga"],
        "list_workflows": [None, "all", b"", 9],
        "retry_workflow": ["app.saga", None, "note"],
        "resolve_workflow": ["app.saga", "first", ""],
        "open_global": ["app.second", "3pc", "1" * 36, 100],
        "enlist_branches": ["app.global", [["kvstore", stage.xid]]],
        "decide_global": ["app.global", "commit", "", ""],
        "decisions_of": [[stage.xid]],
        "owed_branches": ["app", ""],
        "time_out_branch": [stage.xid],
        "report_branches": [[[stage.xid, ""]]],
        "revoke_lease": [stage.lease],
        "drop_group": ["app.topic", "app.second"],
        "drop_table": ["app.new"],
        "drop_topic": ["app.changes"],
    }
    as_admin: dict[str, Any] = {
        "create_namespace": ["third", bytes(32)],
        "rotate_token": ["other", b"r" * 32],
        "create_token": ["other", b"c" * 32, "reader", True],
        "list_tokens": ["other"],
        "revoke_token": ["other", "reader"],
        "set_quota": ["other", {"max_bytes": 1000, "max_rate": 10}],
        "allow_endpoints": ["other", []],
        "record_action": ["action", "detail", "ok"],
        "list_audit": [None, 9],
        "list_members": [],
        "cancel_member_change": [],
        "cluster_status": [],
        "drop_namespace": ["other", True],
    }
    groups = [(table, TOKEN, verbs) for table, verbs in on_tables.items()]
    return [
        [*stage.request(verb, [operation], table, token), None, None, None]
        for table, token, verbs in (*groups, ("", TOKEN, as_service), ("", ADMIN_TOKEN, as_admin))
        for verb, operation in verbs.items()
    ]
