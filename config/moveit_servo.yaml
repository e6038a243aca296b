# What moveit_servo must be told, on top of your arm's own configuration. See docs/servo.md.
/**:
  ros__parameters:
    moveit_servo:
      command_in_type: speed_units  # m/s and rad/s. The default, unitless, would scale them
      cartesian_command_in_topic: ~/delta_twist_cmds
      apply_twist_commands_about_ee_frame: true  # only turn them: camera_in_tool has the lever arm
      incoming_command_timeout: 0.1  # all that stops the arm if the servo node is killed
      publish_period: 0.01
      check_collisions: true
