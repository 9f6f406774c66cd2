"""The knob `num_workers`."""
