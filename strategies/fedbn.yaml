# FedBN: each site keeps its own normalisation layers, so the model must have some. Also a part: strategy.with.
strategy: {name: fedbn}
model: {name: resnet8}
