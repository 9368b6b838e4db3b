"""The engine that runs any method: its base class, a round, an exchange, and the sums over sites."""
