"""The steps of `sif make`: resume a set, screen photos, specify triggers, search for them and store them."""
