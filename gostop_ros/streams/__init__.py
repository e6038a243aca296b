"""Events, frames and IMU samples: their types, codecs and sources."""
