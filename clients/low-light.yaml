# Five equal sites, of which the last two take dark, grainy pictures. Images only.
clients:
  count: 5
  devices:
    site-3: {brightness: 0.3, noise_std: 0.05}  # a factor on the pixels, then noise
    site-4: {brightness: 0.3, noise_std: 0.05}
