"""Measuring code that powerbench does not launch itself."""
