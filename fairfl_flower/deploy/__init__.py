"""Real federations: keys, the server, a site, and the runs that are submitted to them."""
