"""Tells the main content of a page from its menus, teasers and footers."""
