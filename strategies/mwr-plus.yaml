# MWR+: weight moves to the badly served groups of any site, and good sensors imitate poor ones.
strategy:
  name: mwr-plus
  eta: 0.5              # each round, a cell's weight grows by its relative error to this power
  min_weight: 0.5       # raise it to cost the well-served groups less
  max_weight: 20        # no cell's examples count for more than this
  matched_share: 0.4    # the most of a site's images that it degrades to other sites' sensors
  hold_best: true       # a site's best group keeps its share of the site's weight
  max_best_drop: 0.03   # how far a site's best group may fall under its record
  adapt: true           # a site may end with a fine-tuned model of its own
