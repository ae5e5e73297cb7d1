"""In the supervisor: start workers, take each case through its sequence, and decide whose fault a failure was."""
