"""The reward functions and the filter, which run in processes that the task can kill."""
