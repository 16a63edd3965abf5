"""Dictionaries of visual words."""
