"""A run of `verify --quality`: the script trains for real, and its validation loss is reported."""
