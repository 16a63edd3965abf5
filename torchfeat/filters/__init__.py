"""From pixels to gradients and response maps."""
