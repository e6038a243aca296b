# The paper's reward and episodes, with a pooled state and a run short enough for two cores.
sees: events, length
reward: paper
stop_cost: 0.2
referee: false
tick_ms: 5
ticks: 95
discount: 0.9
gae_lambda: 0.95
scenes_per_rollout: 8
tracks_per_scene: 8
rollouts: 12
first_learning_rate: 1e-3
last_learning_rate: 1e-4
batch_size: 256
scenes: 40
validation_scenes: 8
rollouts_per_validation: 6
