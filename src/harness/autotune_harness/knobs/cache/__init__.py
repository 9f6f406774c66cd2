"""The knob `cache`."""
