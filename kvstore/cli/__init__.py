"""The `kvstore` command. main.py lists the commands, and loads only the one that runs."""
