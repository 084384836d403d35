"""Reduces brief inputs to a typed brief, with a model that has no tools and whose word is checked."""
