"""Users' files: photos, prompts and tables."""
