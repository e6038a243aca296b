# The shipped policy for align.
stop_cost: 3
rollouts: 30
