"""Topics: messages that live in the same log as the data.

A message is stored once, beside the list of groups that have yet to finish it. For each of those
groups it is in exactly one place:

    behind an earlier message with its ordering key, until the group finishes that one
    on a timer, for its delay or the gap before its next attempt
    in the group's queue
    in a claim, which is what one consumer took in one call
    among the group's dead letters

Publishing, taking and settling reach rows by their keys and never scan, so neither a backlog nor
the engine's tombstones cost them anything. verbs.py lists the ways in.
"""
