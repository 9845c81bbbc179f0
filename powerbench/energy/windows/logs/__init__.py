"""The energy of imported logs, and of the marks on them. docs/logs.md explains the figures."""
