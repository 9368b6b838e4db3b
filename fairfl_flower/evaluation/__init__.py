"""`fairfl evaluate`: which model is tested, on which data, and where. `runtime` then carries it out."""
