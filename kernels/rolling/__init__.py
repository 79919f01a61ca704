"""Moving statistics, at a cost that does not depend on the window. Each lane follows a series of its own."""
