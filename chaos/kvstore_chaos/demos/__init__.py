"""Demonstrations on a real cluster, each of which checks what it says.

A demo is one module here with `run(cluster, narrator, out)`, listed in `DEMOS`. It is given three
running nodes with the fault proxy, and a directory for what it writes.
"""

DEMOS = {
    "tour": "kvstore_chaos.demos.tour:run",
}
