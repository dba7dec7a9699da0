"""Count the steps of the job."""


class Clock:
    """The job's step: the steps of this process's envs, after all that were taken elsewhere.

    >>> clock = Clock()
    >>> clock.count(5), clock.hear(100), clock.hear(90), clock.now()
    (None, None, None, 105)
    """

    def __init__(self, weight: int = 1) -> None:
        """Each own step counts `weight` times: once for each rank, or in an evaluation never."""
        self.weight, self.steps = weight, 0
        self.elsewhere = 0

    def count(self, steps: int) -> None:
        """Count steps that the envs of this process have taken."""
        self.steps += steps

    def hear(self, elsewhere: int) -> None:
        """Note the steps of earlier launches and other processes."""
        self.elsewhere = max(self.elsewhere, elsewhere)

    def now(self) -> int:
        """The steps that the job has taken, as far as this process knows. It never falls."""
        return self.elsewhere + self.steps * self.weight

    def set_aside(self) -> None:
        """Count the own steps so far as taken elsewhere, since their file is given up."""
        self.elsewhere, self.steps = self.now(), 0
