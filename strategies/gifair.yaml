# GIFAIR-FL: sites with a higher loss than the others take larger steps. Needs training.optimizer: sgd.
strategy:
  name: gifair
  strength: 0.5  # the penalty, as a share of the largest allowed; the midpoint is our choice
  cohorts: []    # sites judged together, as in [[site-0, site-1], [site-3, site-4]]; the rest stand alone
