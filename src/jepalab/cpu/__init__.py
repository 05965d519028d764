"""What Numba kernels are made with: compiling and caching, SIMD vectors, and threads."""
