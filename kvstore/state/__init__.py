"""What the strong log applies.

Everything here is a function of the log's entries alone, so replicas stay equal. An operation
checks all that it needs before it changes anything, so one that fails leaves no trace.
"""
