"""CPU kernels for what `definition.py` defines. Numba compiles them once and keeps them on disk."""
