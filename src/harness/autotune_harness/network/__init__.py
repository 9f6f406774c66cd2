"""Keeps what a trial produces from reaching a server, and lets the script go on as if it had."""
