# The shipped policy for blinktrack-compact, whose steps cost more.
stop_cost: 2
rollouts: 40
