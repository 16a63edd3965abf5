"""From local descriptors to codes, and from codes to one vector an image."""
