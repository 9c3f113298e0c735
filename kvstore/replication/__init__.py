"""Replication modes. `plugin.py` is what a mode implements, and each folder holds one."""
