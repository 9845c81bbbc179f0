"""Stage 3: reconstructs true power over time from each source, and reads a window off it."""
