"""Guesses what the columns of a user's own script hold. No tool's format imports this package."""
