"""Link profiles, rate limits, encryption and a link simulator."""
