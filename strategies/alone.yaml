# Each site trains and is tested on its own model: what it would have without joining. No weights leave it.
strategy: {name: alone}
