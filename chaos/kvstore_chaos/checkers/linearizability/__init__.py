"""Linearizability: could each operation have taken effect at one instant within its duration?

`model` is the specification, `moments` and `search` look for such an order under any model,
and `window` refutes a history from a stretch of it. `zones` answers without searching, for
registers with unique writes. `checker` runs them.
"""
