"""N-d windows: a tile is loaded into scratch memory, folded along one axis after another, and stored."""
