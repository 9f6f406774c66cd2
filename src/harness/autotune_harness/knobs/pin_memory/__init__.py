"""The knob `pin_memory`."""
