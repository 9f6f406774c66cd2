"""The habits of each training framework. Nothing here imports the framework."""
