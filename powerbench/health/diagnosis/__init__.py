"""Turns a history into findings: by one night alone, against a GPU's baseline, and against its peers."""
