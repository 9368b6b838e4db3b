# Five equal sites, of which the last two have coarse sensors. Images only.
clients:
  count: 5
  devices:
    site-3: {resolution: 0.5}  # the share of the pixels along each side
    site-4: {resolution: 0.5}
