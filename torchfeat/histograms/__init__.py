"""Binning: histograms, a loss between them, and their projection back onto pixels."""
