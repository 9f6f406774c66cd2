"""One file for each setting, which applies it, reads it back and undoes it."""
