"""Chaos on real processes. Every fault comes from outside: a proxy, signals and files.

Nodes import this package to reach `clock`, so it imports nothing itself.
"""
