"""Paired comparisons of policies and of checkpoints, and their reports."""
