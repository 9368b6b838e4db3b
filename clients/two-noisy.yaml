# Five equal sites, of which the last two have noisy sensors: the MWR paper's Fashion-MNIST setting.
# For its MNIST setting, noise_std is 0.8.
clients:
  count: 5
  partition: {kind: iid}
  devices:
    site-3: {noise_std: 0.3}
    site-4: {noise_std: 0.3}
