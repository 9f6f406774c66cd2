"""The knob `fused_optimizer`."""
