"""MWR+. server_half.py lists its steps."""
