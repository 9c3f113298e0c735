import tomllib

import pytest
import tomli_w

from kvstore_client import Client, Unavailable
from tests.cluster.load import EVENTUAL, PATIENCE, STRONG, contents, create_tables, eventually


def test_a_node_restarted_alone_serves_its_eventual_tables(make_cluster):
    cluster = make_cluster()
    token = create_tables(cluster)
    with Client(cluster.node_url("n1", token), timeout=PATIENCE) as client:
        client.table(EVENTUAL).put("before", 1)
    cluster.kill(*cluster.ids)
    cluster.start("n1")
    with Client(cluster.node_url("n1", token), timeout=PATIENCE) as client:
        assert client.table(EVENTUAL).get("before") == 1
        client.table(EVENTUAL).put("alone", 2)
        with pytest.raises(Unavailable):
            client.table(STRONG).put("k", 1, timeout=0.3)
    cluster.start()
    eventually(lambda: contents(cluster, "n3", EVENTUAL) == {"before": 1, "alone": 2})


def test_every_vote_counts_by_the_time_a_new_cluster_has_started(make_cluster):
    statuses = make_cluster().statuses().values()
    assert [status["modes"]["strong"]["log"] for status in statuses] == ["sound"] * 3


def test_a_peer_with_the_wrong_secret_is_refused(make_cluster):
    cluster = make_cluster()
    cluster.kill("n3")
    path = cluster.directory / "n3.toml"
    settings = {"cluster_secret": "x" * 16, "data": str(cluster.directory / "outsider")}
    path.write_text(tomli_w.dumps(tomllib.loads(path.read_text()) | settings))
    create_tables(cluster)
    cluster.start("n3", wait_for_leader=False)
    for node in cluster.ids:
        log = cluster.log_path(node)
        eventually(lambda log=log: "another cluster id, secret" in log.read_text())
    with Client(cluster.node_url("n3"), timeout=PATIENCE) as client:
        outsider = client.status()
    assert (outsider["leader"], outsider["modes"]["strong"]["last"]) == (None, 0)
