"""The knob `threads`."""
