# Five equal sites, of which the last two are out of focus. Images only.
clients:
  count: 5
  devices:
    site-3: {blur: 1}  # the Gaussian's standard deviation, in pixels
    site-4: {blur: 1}
