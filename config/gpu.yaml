# The paper's system. `preset:=gpu` gives the same; copy this file to change it.
/**/tracker:
  ros__parameters:
    preset: gpu
    device: tensorrt
    tick_ms: 0.4  # 2.5 kHz for each patch
    gate: policy  # count:500 is the paper's best fixed rule
    # tracker: blinktrack  # once its weights are installed; until then blinktrack-compact
