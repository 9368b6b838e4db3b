"""A site's say over what runs there, and its record of what did."""
