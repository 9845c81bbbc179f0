"""Stage 1: leaves out the readings that cannot be true, and finds frozen sources and counter resets."""
