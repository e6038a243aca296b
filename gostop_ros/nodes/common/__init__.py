"""What the nodes share: messages, parameters, subscriptions and diagnostics."""
