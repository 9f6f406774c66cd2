"""The knob `batched_fetch`."""
