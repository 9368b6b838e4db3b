"""Using a run's model afterwards: predictions and export."""
