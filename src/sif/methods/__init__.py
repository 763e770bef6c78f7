"""How a trigger is found."""
