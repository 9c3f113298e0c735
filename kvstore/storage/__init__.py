"""Durable bytes: the write-ahead log, and the cached store over an engine."""
