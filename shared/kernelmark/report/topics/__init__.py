"""One module for each question that a report answers. Each is a function from rows to a `Topic`."""
