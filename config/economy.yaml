# Settings for the lowest CPU use that still tracks: pass params_file:=THIS_FILE. Positions can lag
# by several pixels, so do not servo on them. See docs/benchmarks.md.
/**/tracker:
  ros__parameters:
    preset: cpu
    tracker: align
    gate: count:640
    tick_ms: 2.0
    publish_rate_hz: 100.0
