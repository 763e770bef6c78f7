"""What `sif stress` does to a model, an image or an answer."""
