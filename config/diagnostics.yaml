# Groups /diagnostics for rqt_robot_monitor.
/**/analyzers:
  ros__parameters:
    path: gostop
    camera:
      type: diagnostic_aggregator/GenericAnalyzer
      path: Camera
      contains: ["davis: "]
      num_items: 0  # so that having none is no error, as in a replay or behind another driver
    tracker:
      type: diagnostic_aggregator/GenericAnalyzer
      path: Tracker
      contains: ["tracker: "]
    servo:
      type: diagnostic_aggregator/GenericAnalyzer
      path: Servo
      contains: ["servo: "]
      discard_stale: true
      num_items: 0
