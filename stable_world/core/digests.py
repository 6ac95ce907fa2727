"""The short digest that files store of settings, weights, rows and actions."""

import hashlib


class Digest:
    """Of ``data``, and of whatever ``update`` is given after it."""

    def __init__(self, data: bytes = b"") -> None:
        self._hasher = hashlib.sha256(data)
        self.update = self._hasher.update

    def short(self) -> str:
        """The first 16 hexadecimal digits of their SHA-256."""
        return self._hasher.hexdigest()[:16]
