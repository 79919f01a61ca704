"""Running totals along any axis of arrays in any layout, whole or restarting at each segment."""
