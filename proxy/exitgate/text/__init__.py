"""Text from strangers: folding it for comparison and making it safe to show."""
