# The shipped policy for patchnet.
stop_cost: 3
rollouts: 20
scenes: 160
