"""The subcommands of `endostream bench`."""
