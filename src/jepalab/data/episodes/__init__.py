"""World models: episodes of observations and actions, the task on them, and planning."""
