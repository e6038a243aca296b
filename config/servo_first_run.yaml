# For the first run on a real arm: 2 cm/s, 3°/s, and an early stop if it goes the wrong way.
/**/servo:
  ros__parameters:
    gain_per_s: 1.0
    max_speed_m_s: 0.02
    max_turn_rad_s: 0.05
    max_acceleration_m_s2: 0.2
    max_turn_acceleration_rad_s2: 0.5
    max_error_px: 60.0
    max_travel_m: 0.1
    max_rotation_rad: 0.3
    max_unconfirmed_m: 0.02
