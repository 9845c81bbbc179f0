"""Plots of runs. Each module gives groups of panels, which drawing.py turns into pictures."""
