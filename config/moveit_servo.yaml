# Settings that moveit_servo needs, in addition to your arm's own. See docs/servo.md.
/**:
  ros__parameters:
    moveit_servo:
      command_in_type: speed_units  # m/s and rad/s. The default, unitless, would scale them
      # From Jazzy on, faster twists are clipped. Keep these above max_speed_m_s and max_turn_rad_s.
      scale:
        linear: 0.4
        rotational: 0.8
      cartesian_command_in_topic: ~/delta_twist_cmds
      # moveit_servo must only rotate the twists: the hand-eye transform has the lever arm.
      apply_twist_commands_about_ee_frame: true
      # If gostop's servo node is killed, this timeout is the only thing that stops the arm.
      incoming_command_timeout: 0.1
      publish_period: 0.01
      check_collisions: true
