"""The `semcam` command, and the subcommands that need only the SDK."""
