"""Checks a packed `autotune` on a real NVIDIA card, through its command line."""
