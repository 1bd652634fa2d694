"""Running a coroutine from plain code."""

from lmact.run.stopping import run_to_end


def test_the_result_is_returned_without_being_turned_into_text():
    shown = []

    class Large:
        def __repr__(self):
            shown.append(self)
            return "large"

    async def make():
        return Large()

    assert isinstance(run_to_end(make()), Large)
    assert not shown
