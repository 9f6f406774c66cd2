"""The knob `persistent_workers`."""
