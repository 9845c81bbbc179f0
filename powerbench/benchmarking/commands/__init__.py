"""Sets shell commands against one another, as `bench --command` does."""
