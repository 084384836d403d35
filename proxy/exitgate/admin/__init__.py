"""The admin port: health, metrics and the page for the person on call."""
