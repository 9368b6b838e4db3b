# Devices that differ in speed, bandwidth and availability. Times are drawn from the seed; nothing really waits.
clients:
  count: 5
  devices:
    site-1: {availability: 0.7}        # the chance that it can train in a round
    site-2: {megabytes_per_second: 1}  # the default is 10
    site-3: {speed: 0.5}               # the default is 1
    site-4: {speed: 0.25, availability: 0.8}
