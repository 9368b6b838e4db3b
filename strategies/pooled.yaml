# One model on all the sites' training data, as if they could share it. In simulation only.
strategy: {name: pooled}
