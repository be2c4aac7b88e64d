"""What is stored for a task, and the pure functions that move it on. Times are microseconds."""
