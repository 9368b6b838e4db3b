"""Generates the manual's reference pages and the JSON Schema from the code. `make reference` runs it."""
