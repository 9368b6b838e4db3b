# TERM: a tilted mean of the losses. t > 0 favours what is served badly, and t < 0 discounts outliers.
strategy:
  name: term
  t: 0.1       # the authors' value; 0 is FedAvg
  over: sites  # or examples, to tilt within each batch; the MWR paper's code does that, with t: -1
