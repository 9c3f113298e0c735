"""The coordinator of sagas and TCC. It is replicated state, so it cannot be lost.

A service exposes a step as a topic that only the coordinator can publish to. Each command is a
message there, so it is retried by the topic's schedule, and the service's reply acknowledges it
in the same commit as the service's own writes. A command that is given up on is withdrawn, after
which no reply to it can commit. So for data in this store a step happens exactly once or never,
and the coordinator knows which.

    undecided ── every action succeeded ──> commit: confirm each (TCC only)
        └─────── one failed or timed out ─> abort: compensate each that may have run

A decision is never reversed. An ending that keeps failing waits for a person. rows.py is what is
stored, progress.py moves it along, and verbs.py is the way in. Two-phase and three-phase commit
use the same rows, with branches.py and commit_verbs.py.
"""
