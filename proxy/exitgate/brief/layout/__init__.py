"""What a browser shows by position, shape or interaction, and the characters alone would lose."""
