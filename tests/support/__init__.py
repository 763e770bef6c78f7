"""What tests and benchmarks share: fakes, a mock server, tiny models and the gradient's oracle."""
