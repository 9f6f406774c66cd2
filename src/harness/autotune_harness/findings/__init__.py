"""Gathers the facts from which `autotune` makes its findings."""
