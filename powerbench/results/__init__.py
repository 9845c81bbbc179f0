"""Derives a stored run's results: its cells, its windows, and the comparisons between them."""
