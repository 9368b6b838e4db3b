# FedAvg with fixed example weights that give every group the same total. It has no parameters.
strategy: {name: balanced}
