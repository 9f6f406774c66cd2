"""The knob `precision`."""
