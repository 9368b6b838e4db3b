"""Which rows go to which site and split."""
