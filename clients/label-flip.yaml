# Five honest sites, and one that trains with one class labelled as another.
clients:
  count: 6
  devices: {}  # all clean
  adversaries:
    site-5: {kind: label-flip, from_class: "1", to_class: "7"}  # class names; change them to suit the data
