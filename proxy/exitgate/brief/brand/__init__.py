"""A site's identity, read from its page and its style sheets."""
