"""Finds the script's loaders, models, optimizers and steps, and orders a trial's samples."""
