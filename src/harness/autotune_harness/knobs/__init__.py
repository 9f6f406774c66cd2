"""One folder for each setting: `runtime.py` sets it in a process, and `edit.py` in the source."""
