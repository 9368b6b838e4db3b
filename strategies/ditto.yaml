# Ditto: each site is judged on a model of its own, held near the global one. Also a part: strategy.with.
strategy:
  name: ditto
  mu: 0.1  # how tightly; 0 is training alone
