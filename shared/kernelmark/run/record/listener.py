"""How a run tells its caller what it is doing."""


class Listener:
    """Hears how a run is going. This one says nothing."""

    def note(self, text: str) -> None: ...

    def failure(self, text: str) -> None:
        """Hear why the run fails, where no row says so by its status."""

    def progress(self, done: int, total: int, doing: str) -> None: ...

    def step(self, text: str) -> None:
        """Hear how far the work that `progress` last named has come. Nothing is being timed meanwhile."""
