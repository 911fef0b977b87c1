"""Python functions and types as a model sees them, and its calls as Python sees them."""
