"""The server behind `serve` and `run`: the pipeline's driver, and the only user of mitmproxy."""
