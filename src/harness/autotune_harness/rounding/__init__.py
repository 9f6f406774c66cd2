"""Checks that other rounding, as from bf16 or a compiler, adds no more than noise to training."""
