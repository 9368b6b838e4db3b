"""Fairness metrics from counts. Sites add up; the server divides."""
