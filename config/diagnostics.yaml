# Groups /diagnostics for rqt_robot_monitor.
/**/analyzers:
  ros__parameters:
    path: gostop
    camera:
      type: diagnostic_aggregator/GenericAnalyzer
      path: Camera
      contains: ["davis: "]
      discard_stale: true  # a replay, or another driver, has no such node
    tracker:
      type: diagnostic_aggregator/GenericAnalyzer
      path: Tracker
      contains: ["tracker: "]
    servo:
      type: diagnostic_aggregator/GenericAnalyzer
      path: Servo
      contains: ["servo: "]
      discard_stale: true
