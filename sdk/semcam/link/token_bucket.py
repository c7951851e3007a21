"""A token bucket: the primitive behind every rate limit."""


class TokenBucket:
    """Holds up to `capacity` tokens and gains `rate_per_s` of them each second. It starts full.

    >>> bucket = TokenBucket(rate_per_s=2, capacity=10)
    >>> bucket.consume(12)
    >>> bucket.refill(3)
    >>> bucket.tokens
    4
    """

    def __init__(self, rate_per_s: float, capacity: float) -> None:
        self.rate_per_s = rate_per_s
        self.capacity = capacity
        self.tokens = capacity

    @property
    def is_full(self) -> bool:
        return self.tokens >= self.capacity

    def refill(self, elapsed_s: float) -> None:
        self.tokens = self.predict_tokens(elapsed_s)

    def predict_tokens(self, elapsed_s: float) -> float:
        """Return the token count after `elapsed_s`, if none is consumed meanwhile."""
        return min(self.tokens + self.rate_per_s * elapsed_s, self.capacity)

    def consume(self, tokens: float) -> None:
        """Remove `tokens`. The count may become negative, a debt that later refills repay."""
        self.tokens -= tokens

    def set_tokens(self, tokens: float) -> None:
        """Set the token count, clamped to `capacity`."""
        self.tokens = min(tokens, self.capacity)
