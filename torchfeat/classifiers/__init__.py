"""From vectors to class scores."""
