"""Questions about torch itself: tensors, devices, ranks, threads and errors."""
