"""Presents a run's results as terminal text, JSON, tables, plots and pages."""
