"""One W&B run for each job."""

from lmact.results.folder import RunFolder, Summary
from lmact.run.observer import Observer
from lmact.tracking.courier import Delivery, is_enabled
from lmact.tracking.settings import WandbSettings


class WandbObserver(Observer):
    """Episodes reach W&B through their journals, so nothing happens between requests."""

    def __init__(self, settings: WandbSettings) -> None:
        self._settings = settings
        self._delivery: Delivery | None = None

    def run_started(self, folder: RunFolder, summary: Summary) -> None:
        if is_enabled(self._settings):
            self._delivery = Delivery("run", folder.path, self._settings)

    def run_finished(self, folder: RunFolder, summary: Summary) -> None:
        if self._delivery:
            self._delivery.finish(summary)
