"""A camera's intrinsics, and the file formats that hold them."""
