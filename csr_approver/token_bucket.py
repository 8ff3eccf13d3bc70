"""A rate limit, as in client-go."""

import asyncio


class TokenBucket:
    """Fills with `rate` tokens a second, and holds at most `burst`."""

    def __init__(self, rate: float, burst: float = 1) -> None:
        self._rate, self._burst = rate, burst
        self._clock = asyncio.get_running_loop().time
        self._tokens, self._filled = burst, self._clock()

    async def take(self, tokens: float = 1) -> None:
        """Waits for them. Whoever asked first gets theirs first."""
        self._fill()
        self._tokens -= tokens
        if self._tokens < 0:
            await asyncio.sleep(-self._tokens / self._rate)

    def try_take(self) -> bool:
        """Takes one token, if there is one."""
        self._fill()
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True

    def _fill(self) -> None:
        now = self._clock()
        self._tokens, self._filled = min(self._tokens + (now - self._filled) * self._rate, self._burst), now
