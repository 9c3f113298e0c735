"""Transaction isolation, judged from appends to lists (after Elle, by Kingsbury and Alvaro).

Values are unique within a key, so one read of a list reveals the order of all its appends.
`lists` recovers those orders and finds the reads that are wrong in themselves. `dependencies`
turns them into Adya's graph of transactions, `cycles` searches that graph, and `checker` names
each anomaly and the levels that it rules out.
"""
