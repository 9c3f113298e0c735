"""The ways in: authenticate, validate, and route by table."""
