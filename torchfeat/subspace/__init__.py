"""Linear models of the data."""
