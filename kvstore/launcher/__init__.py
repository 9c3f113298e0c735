"""A cluster of real node processes on this machine, kept in one directory.

with LocalCluster.create(directory, nodes=3, chaos=True) as cluster:  # starts, then stops
    client = Client(cluster.url)
    cluster.kill(cluster.leader())
    cluster.start()                               # whichever nodes are not running
    cluster.network.partition(["n1"], ["n2", "n3"])
    cluster.network.heal()
"""

from kvstore.launcher.cluster import LocalCluster
from kvstore.launcher.layout import LocalNode
from kvstore.launcher.network import Network
from kvstore.launcher.processes import LaunchError

__all__ = ["LaunchError", "LocalCluster", "LocalNode", "Network"]
