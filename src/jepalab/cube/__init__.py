"""The hypercube JEPA: a frozen reservoir makes codes, and a small net predicts the next one."""
