"""The one stepping loop, and the ways to run it: here, in processes, or on Ray."""
