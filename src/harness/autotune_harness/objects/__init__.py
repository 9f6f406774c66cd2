"""Finds the objects that training may change, and saves and restores what they hold."""
