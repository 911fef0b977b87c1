"""Find the passage that a model means, and replace it in the file's own style."""
