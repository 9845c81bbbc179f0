"""Resolves windows that are too short for the sensor but repeat, by fitting each phase's power to all the samples."""
