"""Strong tables and the catalog, on Raft.

A majority elects one leader per term (election.py). It appends commands to its log (log.py) and
copies them to the followers (leader.py). An entry is committed once a majority has synced it,
and every node applies committed entries in order (raft.py). A read waits until a majority has
confirmed the leader after the read arrived (reads.py). A follower that is behind the leader's
log copies its whole state instead (replica.py). mode.py turns clients' batches into all this.
"""
