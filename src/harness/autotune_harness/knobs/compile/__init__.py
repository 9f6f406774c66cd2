"""The knob `compile`."""
