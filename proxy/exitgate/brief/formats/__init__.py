"""One reader for each kind of content. Each turns it into a `Reading`."""
