"""The kvstore node."""
