"""Parsing in a child process that holds no secret and can reach nothing. The caller loads no parser."""

from exitgate.brief.child.confined import Allowance, ChildFailed, Confined, Isolation
from exitgate.brief.child.converter import Converter

__all__ = ["Allowance", "ChildFailed", "Confined", "Converter", "Isolation"]
