"""The `train` and `export` subcommands."""
