"""An egress proxy for AI agents."""
