"""Eventual tables: last writer wins, by revision.

The history has `write` (values unique within a key), `delete` and `read`. An acknowledged write
or delete completes with its `revision`. A read completes with the value and its `revision`, or
with null. Equal revisions may fall either way, but the same way everywhere. A process is one
client session, and keeps its number after an `info`. Once the faults are healed and the writers
have stopped, the run records a `final-read` of every key on every `node`.

    check(history, "eventual", staleness=2.0, settle=1.0)   # seconds
    check(history, "eventual", sessions=False)              # for local reads

`versions` says what each read saw.
`convergence`, `sessions` and `staleness` judge the promises.
"""
