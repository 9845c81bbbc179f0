"""Holds the power sensors, and the sampler that reads them in the background."""
