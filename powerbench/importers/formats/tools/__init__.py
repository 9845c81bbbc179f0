"""The formats of known tools."""
