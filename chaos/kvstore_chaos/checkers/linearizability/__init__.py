"""Linearizability: could each operation have taken effect at one instant within its duration?

`model` is the specification, `moments` and `search` look for such an order under any model,
`zones` answers without searching for registers with unique writes, and `checker` runs them.
"""
