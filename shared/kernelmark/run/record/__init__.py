"""In the supervisor: from outcomes to rows, and from rows to the journal on disk."""
