"""Finds the size from which one device beats another at the same work."""
