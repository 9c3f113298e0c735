"""Batching, routing, retries and deadlines, written once and doing no I/O.

A driver supplies sockets and time through the `Host` protocol: asyncio's, blocking ones, or the
simulator's.
"""
