"""Differential privacy at a site: the noise, its cost, and the ledger that keeps count."""
