"""Layers, losses and optimisers: pure functions of arrays, written once for every backend."""
