"""Guesses what a user's own script wrote: its header, its columns and their units.

It looks only at the columns that no tool's format claims, and no tool's format imports it.
"""
