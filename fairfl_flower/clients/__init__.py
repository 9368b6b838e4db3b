"""A site: its NumPyClient, the one training loop, and the state that it keeps."""
