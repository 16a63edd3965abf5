"""From images to the locations of objects."""
