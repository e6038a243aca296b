# The shipped policy for blinktrack-compact.
stop_cost: 3
rollouts: 20
