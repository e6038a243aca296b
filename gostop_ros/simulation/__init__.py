"""Moving textured layers, seen by a noisy DAVIS, with exact tracks."""
