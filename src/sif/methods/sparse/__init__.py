"""The default recipe: draw a few words of a sparse green list into an otherwise ordinary answer."""
