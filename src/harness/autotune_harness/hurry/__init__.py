"""Hurries a script through its schedule, to reach what it does only after many steps or epochs."""
