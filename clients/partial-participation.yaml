# Ten equal sites, of which four train in each round. The others only validate.
clients:
  count: 10
  devices: {}  # all clean
training: {participation: 0.4}
