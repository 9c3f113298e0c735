"""Eventual tables: any node takes a write, and never waits for a peer.

A node numbers the records that it originates, syncs each to its own log, and only then applies,
acknowledges and ships it (replica.py). A version vector says how far a node has applied each
origin's records. Nodes gossip their vectors and send each other what is missing, relaying for
origins that a peer cannot hear (shipping.py). Of two writes to a key, the higher (stamp, origin)
wins everywhere (rows.py). mode.py serves the clients.
"""
