"""One module for each published layout."""
