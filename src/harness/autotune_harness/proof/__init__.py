"""Runs one side of the proof: the script as it was, or as it is handed over."""
