"""Running an agent: its settings, the one loop, and what performs the loop's effects."""
