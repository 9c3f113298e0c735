"""Eventual tables: any node takes a write, and never waits for a peer.

A node numbers the records that it originates, syncs each to its own log, and only then applies,
acknowledges and ships it (replica.py). A version vector says how far a node has applied each
origin's records. Nodes gossip their vectors and send each other what is missing, relaying for
origins that a peer cannot hear (shipping.py). Of two writes to a row, the higher (stamp, origin)
wins everywhere (rows.py). That is the only way that anything merges: a counter, a set or a key
with several values is just several rows (cells.py).

In the background, tombstones go once nothing that they beat can still arrive (collection.py), and
replicas compare hashes of what they hold (reconciliation.py). A node that is new, or that lost
data, serves nothing until it has caught up (admission.py).

mode.py serves the clients, through reads.py, writes.py and feed.py.
"""
