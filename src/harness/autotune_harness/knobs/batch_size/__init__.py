"""The knob `batch_size`."""
