"""Objects: outlines and poses, fitted to tracks that this package starts on them."""
