"""Writes Markdown that loads nothing when it is rendered: no link targets, no images, no live HTML."""
