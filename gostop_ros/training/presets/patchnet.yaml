# The shipped policy for patchnet.
stop_cost: 2
rollouts: 30
scenes: 160
