"""Fixes and guards that need only torch. Trials import them, and a patch gets their text."""
