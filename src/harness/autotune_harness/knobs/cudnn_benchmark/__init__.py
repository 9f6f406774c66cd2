"""The knob `cudnn_benchmark`."""
