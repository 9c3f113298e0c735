"""Faults, workloads, the simulator, checkers and reports."""
