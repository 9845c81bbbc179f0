"""A software GPU whose true energy is known. It is no evidence about hardware."""
