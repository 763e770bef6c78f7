"""Each command parses its options, calls its function in `sif`, and prints the result."""
