"""Chooses between Gemini's named caches and its implicit one, for `model.caching=auto`."""

# Trials of the implicit cache may lose this share of what the run's input has cost.
_SHARE_FOR_TRIALS = 0.02
# The weight that a reply keeps with each newer one, so that about the last 200 count.
_MEMORY = 0.995
# How much better the implicit cache must look to be taken up, so that a run does not go to and fro.
_MARGIN = 1.5


class CacheChoice:
    """Keeps what each way loses at a step, against a cache that is free and always hits.

    A loss is measured in misses, where one miss is to pay for a prompt's start and not to read it.
    A run begins with named caches, which are sure. One episode at a time tries whole prompts until
    one misses, and all follow once whole prompts have lost clearly less.
    """

    def __init__(self) -> None:
        self._whole_total = self._whole_weight = 0.0
        self._named_total = self._named_weight = 0.0
        # The dollars that trials may still lose.
        self._allowance = 0.0
        self._on_trial: object = None

    def prefers_whole(self, steps_left: int, *, was_named: bool | None) -> bool:
        """`was_named` tells of the episode's last request, and is None at its first."""
        named = self._named_total / (self._named_weight or 1)
        # With half a miss more, since a few hits promise little.
        whole = (self._whole_total + 0.5) / (self._whole_weight + 1)
        if was_named is False:
            return whole < named
        gain = named - _MARGIN * whole
        # An episode's first whole prompt misses, and the steps left must repay that.
        return gain * steps_left > 1 if was_named else gain > 0

    def tries_whole(self, episode: object, miss_usd: float) -> bool:
        """The first whole prompt of a trial only fills the cache, so it takes two to learn."""
        if self._on_trial is None and self._allowance >= 2 * miss_usd > 0:
            self._on_trial = episode
        return self._on_trial is episode

    def end_trial(self, episode: object) -> None:
        if self._on_trial is episode:
            self._on_trial = None

    def note_bill(self, episode: object, input_usd: float, missed_usd: float) -> None:
        self._allowance += _SHARE_FOR_TRIALS * input_usd
        if self._on_trial is episode:
            self._allowance -= missed_usd

    def note_named(self, loss: float) -> None:
        self._named_total += loss
        self._named_weight += 1

    def note_whole(self, episode: object, loss: float) -> None:
        """For a whole prompt that followed another, which the implicit cache could have held."""
        self._whole_total = _MEMORY * self._whole_total + loss
        self._whole_weight = _MEMORY * self._whole_weight + 1
        if loss > 0.5 or self._allowance < 0:
            self.end_trial(episode)
