"""AES-256-GCM around every message: a Grid wrapper on the server, a mod at the site."""
