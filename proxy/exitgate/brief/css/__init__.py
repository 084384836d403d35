"""Just enough of CSS to tell which text a desktop browser would show."""
