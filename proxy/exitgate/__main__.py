"""Lets `python -m exitgate` stand in for the installed command."""

from exitgate.cli.main import main

main()
