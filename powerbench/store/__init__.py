"""Reads and writes what is kept on disk: run directories and calibrations."""
