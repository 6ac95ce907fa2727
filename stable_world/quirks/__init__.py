"""What other libraries need of us that their interfaces do not say. One module for each."""


def comes_from(thing: object, package: str) -> bool:
    """Whether its class, or one of that class's bases, is the package's. Nothing is imported."""
    return any(f"{kind.__module__}.".startswith(f"{package}.") for kind in type(thing).__mro__)
