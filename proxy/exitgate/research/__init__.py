"""Web access for an agent without a browser. Every tool here is an ordinary client of the gate."""
