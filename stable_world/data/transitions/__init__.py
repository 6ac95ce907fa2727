"""Transitions with n-step returns, as NumPy arrays."""
