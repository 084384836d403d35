"""What the operator provides: policy files, presets, options and the state folder."""
