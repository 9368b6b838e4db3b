# Bounded group loss (PFFL): the lowest mean loss at which no group's loss exceeds a bound.
# The paper tunes zeta and b for each data set; these are our starting values.
strategy:
  name: bounded-group-loss
  zeta: 0.3           # the bound on mean training cross-entropy; it has no default, so set it for your data
  conditional: false  # with dataset.groups: false bounds each stratum, true each class within each stratum
  class_zeta: {}      # other bounds for some classes, as in {pneumonia: 0.2}
  b: 1                # the most that the bounds weigh together, where the mean loss weighs 1
  eta: 0.5            # how fast a broken bound gains weight
