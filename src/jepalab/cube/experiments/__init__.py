"""The four meters of the hypercube JEPA, each with plain baselines on the same data."""
