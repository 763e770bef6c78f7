"""Comparing two models' weights, read from their files a few rows at a time and without torch."""
