"""Reads a user's file of named start and end times, and places them on a log's clock."""
