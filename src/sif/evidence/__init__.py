"""Keys, scores, the decision rule, and the folders that hold them."""
