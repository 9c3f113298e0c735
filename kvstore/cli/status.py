"""`kvstore status`: what each node says of itself. It needs no quorum."""

import json
from typing import Any

from kvstore.cli.exits import Exit, Failure
from kvstore.cli.options import AsJson, ClientDirectory, Timeout, Url, given_url
from kvstore.cli.output import print_table
from kvstore.launcher import LocalCluster
from kvstore.launcher.survey import ANSWER_SECONDS, Status, leader_among, survey
from kvstore_client.url import DEFAULT_DIRECTORY, resolve

Report = dict[str, Any]


def status(
    as_json: AsJson = False,
    timeout: Timeout = ANSWER_SECONDS,
    url: Url = None,
    directory: ClientDirectory = None,
) -> None:
    """Show the leader and every node's state."""
    url = given_url(url, directory)
    if url is None:
        report = _local_report(LocalCluster.open(directory or DEFAULT_DIRECTORY), timeout)
    else:
        report = _remote_report(url, timeout)
    if as_json:
        print(json.dumps(report))
    else:
        _print_report(report)
    if not any(node["state"] == "up" for node in report["nodes"]):
        raise Failure("no node answered", Exit.UNAVAILABLE)


def _local_report(cluster: LocalCluster, timeout: float) -> Report:
    nodes = cluster.nodes
    answers = survey(cluster.token, [node.address for node in nodes if node.pid], timeout)
    report: Report = {"leader": leader_among(answers), "nodes": []}
    for node in nodes:
        fields = _node_fields(node.id, node.address, answers.get(node.address))
        fields |= {"pid": node.pid, "http": node.http}
        report["nodes"].append(fields if node.pid else fields | {"state": "down"})
    if cluster.chaos:
        faults = cluster.network.faults()
        report["faults"] = {"cut": sorted(faults.cut), "round_trip_ms": faults.round_trip_ms}
    return report


def _remote_report(url: str, timeout: float) -> Report:
    endpoint = resolve(url)
    answers = survey(endpoint.token, endpoint.addresses, timeout)
    if not answers:
        nodes = [_node_fields(None, address, None) for address in endpoint.addresses]
        return {"leader": None, "nodes": nodes}
    members = {answer["id"]: address for address, answer in answers.items()}
    if endpoint.discover:
        members = next(iter(answers.values()))["members"] | members
        unasked = [address for address in members.values() if address not in endpoint.addresses]
        answers |= survey(endpoint.token, unasked, timeout)
    nodes = [_node_fields(name, at, answers.get(at)) for name, at in sorted(members.items())]
    # Asked alone, a follower's word is all there is.
    hearsay = None if endpoint.discover else nodes[0]["leader"]
    return {"leader": leader_among(answers) or hearsay, "nodes": nodes}


def _node_fields(node_id: str | None, address: str, answer: Status | None) -> Report:
    fields = {"id": node_id, "address": address, "state": "up" if answer else "unreachable"}
    return fields | {name: (answer or {}).get(name) for name in ("role", "term", "leader", "modes")}


def _print_report(report: Report) -> None:
    rows = []
    for node in report["nodes"]:
        applied = node["modes"] and node["modes"]["strong"]["applied"]
        cells = [node["id"], node["address"], node["state"], node["role"], node["term"], applied]
        rows.append(["-" if cell is None else cell for cell in cells])
    print_table(["NODE", "ADDRESS", "STATE", "ROLE", "TERM", "APPLIED"], rows)
    print(f"leader: {report['leader'] or 'none, so strong tables are unavailable'}")
    faults = report.get("faults", {})
    if cut := faults.get("cut"):
        print("cut:", ", ".join(f"{sender}->{receiver}" for sender, receiver in cut))
    delays = [
        f"{sender}<->{receiver} {milliseconds:g} ms"
        for sender, receivers in sorted(faults.get("round_trip_ms", {}).items())
        for receiver, milliseconds in sorted(receivers.items())
        if sender < receiver and milliseconds
    ]
    if delays:
        print("delayed:", ", ".join(delays))
