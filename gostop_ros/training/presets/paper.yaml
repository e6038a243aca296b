# The GoStop paper's settings. Those that it does not give are Stable-Baselines3's defaults.
state: whole
sees: events, length
privileged: motion, time
reward: paper
stop_cost: 0.2
referee: false
tick_ms: 5
ticks: 95
discount: 0.9
gae_lambda: 0.95
scenes_per_rollout: 16
tracks_per_scene: 1
rollouts: 3290  # each has 16 x 95 steps, so this is the fewest that reach 5e6 steps
first_learning_rate: 1e-4
last_learning_rate: 1e-5
batch_size: 64
epochs: 10
scenes: 480
validation_scenes: 128
rollouts_per_validation: 50
