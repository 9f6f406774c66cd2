"""The knob `prefetch_factor`."""
