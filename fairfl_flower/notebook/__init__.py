"""The Python API's objects: what `run` and `compare` take from memory, and what they give back."""
