"""The knob `cleanup_every_step`."""
