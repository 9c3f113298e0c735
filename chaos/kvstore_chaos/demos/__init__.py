"""Demonstrations, each of which checks what it says.

A demo is one module here with `run(cluster, narrator, out)`, listed in `DEMOS`. It is given three
running nodes with the fault proxy, and a directory for what it writes. One that makes its own
simulated clusters has `run(narrator, out)`, and is listed in `SIMULATED_DEMOS`.
"""

DEMOS = {
    "tour": "kvstore_chaos.demos.tour:run",
    "isolation": "kvstore_chaos.demos.isolation:run",
}

SIMULATED_DEMOS = {
    "commit": "kvstore_chaos.demos.commit:run",
    "spectrum": "kvstore_chaos.demos.spectrum:run",
}
