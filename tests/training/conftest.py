import pytest


@pytest.fixture
def steps(monkeypatch):
    """The batch of each training step that is taken in this process."""
    adapters = pytest.importorskip("lmact.training.adapters", reason="needs the hf extra")
    taken, step = [], adapters.Trainer.step

    def noted(trainer, check):
        step(trainer, check)
        taken.append(trainer.batches[len(trainer.losses) - 1])

    monkeypatch.setattr(adapters.Trainer, "step", noted)
    return taken
