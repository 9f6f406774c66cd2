"""What a process does as a whole: fork trials, be a trial, or train for real."""
