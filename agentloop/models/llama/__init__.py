"""What is particular to llama-server: starting one, and reading its chat template."""
