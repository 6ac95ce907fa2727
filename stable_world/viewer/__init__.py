"""Looks into a dataset: a summary for the terminal, and a page to scrub through."""
