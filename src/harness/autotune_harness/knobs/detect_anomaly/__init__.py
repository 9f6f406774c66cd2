"""The knob `detect_anomaly`."""
