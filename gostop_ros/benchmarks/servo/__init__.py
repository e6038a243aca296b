"""`gostop bench servo`: the servo's closed loop, beside KLT on frames."""
