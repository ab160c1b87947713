"""A STAND-IN, which hides the real package."""
