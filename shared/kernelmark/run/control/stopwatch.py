"""How long a worker has been on one step. Time for which it could not run doesn't count."""

# The supervisor looks many times a second. A longer gap means that it was suspended, as by Ctrl-Z or a closed lid.
_LONGEST_GAP_S = 0.25


class Stopwatch:
    def __init__(self, now: float) -> None:
        self.last_look = now
        self.running_s = 0.0
        self.stopped_s = 0.0  # for which the worker alone was stopped

    def look(self, now: float, worker_is_stopped: bool) -> None:
        gap = min(now - self.last_look, _LONGEST_GAP_S)
        self.last_look = now
        if worker_is_stopped:
            self.stopped_s += gap
        else:
            self.running_s += gap
