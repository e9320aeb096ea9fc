"""One thin file a command. Each imports its work when it runs, so that help and config errors come at once."""
