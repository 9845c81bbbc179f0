"""Ways to run a kernel, and which devices offer them."""
