"""The messages to and from `autotune`, as in `src/protocol/`. Nothing here imports torch."""
