"""The knob `channels_last`."""
