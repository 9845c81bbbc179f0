"""Describes log formats, and holds those of known tools."""
