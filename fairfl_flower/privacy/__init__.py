"""Noise that protects what a site releases."""
