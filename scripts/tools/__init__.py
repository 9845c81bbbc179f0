"""Tools that maintain the checkout. This is a package so that start.py finds it before any installed `tools`."""
