"""The subcommands that draw pictures."""
