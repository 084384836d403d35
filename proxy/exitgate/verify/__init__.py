"""The attack suite behind `exitgate verify`."""
