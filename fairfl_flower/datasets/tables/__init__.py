"""A table's file, its columns' types, and its encoding as model inputs."""
