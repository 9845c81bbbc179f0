"""What a trial computes, and how its result is checked."""
