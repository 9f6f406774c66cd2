"""The knob `merge_param_groups`."""
