"""From captured bytes to brief inputs. Importing this package loads no parser."""
