"""Keep the outgoing conversation inside the context window."""
