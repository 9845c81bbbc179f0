"""Stage 2: works out each source's period, averaging and lag, and when its readings were really taken."""
