"""Real-time feature tracking for event cameras."""
