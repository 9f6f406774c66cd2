"""Edits a project's command, configuration and source for the knobs. It never imports torch."""
