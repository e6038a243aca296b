# The least CPU that still tracks: pass params_file:=THIS_FILE. Positions can be pixels stale, so do
# not servo on it. See docs/benchmarks.md.
/**/tracker:
  ros__parameters:
    preset: cpu
    gate: count:640
    tick_ms: 2.0
    publish_rate_hz: 100.0
