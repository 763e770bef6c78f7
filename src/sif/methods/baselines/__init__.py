"""The seven methods that the paper compares itself with."""
