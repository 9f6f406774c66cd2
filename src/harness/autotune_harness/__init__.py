"""Applies settings to an unmodified PyTorch script and times its steps.

`boot` runs in every Python process of the user's command. Nothing that imports torch is loaded
until the script itself has imported it, so each `__init__.py` imports nothing.
`docs/architecture.md` has a map of the packages.
"""
