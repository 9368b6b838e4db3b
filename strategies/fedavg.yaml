# FedAvg: the mean of the sites' models, weighted by their sizes. It has no parameters.
strategy: {name: fedavg}
