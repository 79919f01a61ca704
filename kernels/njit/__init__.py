"""The calls as they run inside a user's `@njit` function: the same plans and kernels, on one thread."""
