"""What Numba kernels are built on."""
