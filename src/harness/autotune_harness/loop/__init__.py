"""Finds the script's loaders, models and optimizers, and the steps of its training loop."""
