"""The real node and client code, on a seeded clock, network and disk.

One thread runs everything in virtual time (loop.py), so a seed replays a run exactly. Machines
(machine.py) hold a node and a disk that loses what was not synced (disk.py). They talk over a
network that the faults control (network.py, cluster.py). Raft's invariants are checked after
every event (invariants.py), and run.py turns a seed into a run and a verdict.
"""
