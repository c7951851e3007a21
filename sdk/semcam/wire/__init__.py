"""The packet format, specified in docs/packet-format.md. Parsing uses integers only."""
