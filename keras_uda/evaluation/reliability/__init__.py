"""How far a model can be trusted on the target, found on arrays alone."""
