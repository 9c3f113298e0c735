"""The subcommands that this package adds to `kvstore`, each loaded only when it runs."""
