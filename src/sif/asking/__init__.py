"""Responders that need no torch: servers, sheets, and wrappers around any responder."""
