"""From readings and time marks to figures. Arrays in, records out."""
