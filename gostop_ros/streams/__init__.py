"""Reading and writing recordings of events, frames and IMU samples."""
