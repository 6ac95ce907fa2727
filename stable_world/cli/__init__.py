"""The ``stable-world`` command. It only turns arguments into calls of the library."""
