# BlinkTrack on a GPU, the same as `preset:=gpu`. Copy this file to change it.
/**/tracker:
  ros__parameters:
    preset: gpu
    device: tensorrt
    tick_ms: 0.4  # 2500 decisions a second for each track
    gate: policy  # count:500 is the paper's best fixed rule
    # tracker: blinktrack  # the default if its weights are installed, else blinktrack-compact
