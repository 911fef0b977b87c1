"""For maintainers: set-up, the demo, benchmarks and checks. Not in the wheel."""
