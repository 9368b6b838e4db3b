"""Both papers' experiments. docs/results.md has the results."""
