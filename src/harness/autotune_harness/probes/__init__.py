"""Trials that run only a part of the job, such as its model or its validation."""
