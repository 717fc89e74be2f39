"""The underscore keeps the name from hiding a module of the user's."""
