"""Finds credentials in what a client sends. `formats` says what one is, and `search` is the way in."""
