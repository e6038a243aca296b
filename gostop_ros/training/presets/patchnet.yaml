# The shipped policy for patchnet.
stop_cost: 0.8
rollouts: 20
scenes: 160
