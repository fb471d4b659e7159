"""One module for each command. Each has `register`, and imports what is slow only when it runs."""
