"""What every other package needs. Nothing here imports torch."""
