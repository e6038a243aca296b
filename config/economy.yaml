# The least CPU that still tracks well: pass params_file:=THIS_FILE. See docs/benchmarks.md.
/**/tracker:
  ros__parameters:
    preset: cpu
    gate: count:320
    tick_ms: 4.0
    publish_rate_hz: 100.0
