"""The `revnet` command: one thin module per subcommand."""
