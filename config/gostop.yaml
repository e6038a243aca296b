# The default params_file. Copy it, change it, and pass params_file:=YOUR_COPY.
# docs/parameters.md lists every parameter. "/**/" makes a section apply under any namespace.
/**/davis:
  ros__parameters:
    serial: ""  # in quotes, or its leading zeros are lost
    packet_ms: 1.0
    frame_rate_hz: 25.0
    exposure_ms: 0.0
    noise_filter_ms: 0.0

/**/tracker:
  ros__parameters:
    preset: auto
    gate: policy
    # max_tracks: 32  # if not set: 32, or fewer if the tracker cannot run that many in real time
    detect: true
    detect_region: ""
    publish_rate_hz: 200.0
