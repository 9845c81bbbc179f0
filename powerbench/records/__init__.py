"""Plain data that all layers share. Imports no other layer."""
