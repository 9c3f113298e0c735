import pytest

from tests.api.http.web import Web


@pytest.fixture
def follower(cluster, admin):
    """So that every test also covers forwarding."""
    leader = admin.status()["leader"]
    return next(node for node in cluster.nodes if node.id != leader)


@pytest.fixture
def web(follower, namespace):
    return Web(follower, namespace.token)


@pytest.fixture
def table(admin, namespace):
    return admin.create_table(f"{namespace.name}.items").name


@pytest.fixture
def key(table):
    return f"/v1/kv/{table}/k"
