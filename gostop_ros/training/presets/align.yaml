# The shipped policy for align.
stop_cost: 1.5
rollouts: 200
