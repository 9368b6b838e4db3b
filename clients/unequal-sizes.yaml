# Five sites with the same mix of classes. The largest has ten times the data of the smallest.
clients:
  count: 5
  partition: {kind: iid, sizes: [10, 5, 3, 2, 1]}
  devices: {}  # all clean
