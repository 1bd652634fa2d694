"""One W&B run for each job."""

from lmact.run.observer import Observer
from lmact.tracking.settings import WandbSettings


class WandbObserver(Observer):
    def __init__(self, settings: WandbSettings) -> None:
        self._settings = settings
