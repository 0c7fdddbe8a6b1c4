"""An event loop that never waits: its clock jumps to the next timer."""

import asyncio
import selectors


class _Jumping(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "deadlock: every task waits, and no timer is set"
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self, now):
        self._jumping = _Jumping()
        self._jumping.now = now
        super().__init__(self._jumping)
        self._clock_resolution = 1e-6  # a float that counts weeks has no finer steps

    def time(self):
        return self._jumping.now

    def run_in_executor(self, executor, function, *args):
        """Here and now, because threads would finish in another order each time."""
        result = self.create_future()
        try:
            result.set_result(function(*args))
        except Exception as error:
            result.set_exception(error)
        return result
