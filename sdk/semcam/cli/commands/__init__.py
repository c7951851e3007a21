"""The subcommands that run on the device."""
