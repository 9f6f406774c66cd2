"""Sends steps, losses and failures to `autotune`."""
