"""One step's joules, by operator and by module: `profile`."""
