"""Figures as terminal text, JSON and tables."""
