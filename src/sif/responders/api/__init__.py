"""An OpenAI-compatible chat server as a responder."""
