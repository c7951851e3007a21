import threading

import pytest

from semcam import LinkProfile
from semcam.daemon.runner import wait_for_connection_quota
from semcam.daemon.state_files import RateLimitStore, StateFile
from semcam.link.rate_limiter import RateLimiter
from semcam.transports.address import Address
from semcam.transports.overhead import plan_transport

DAILY_BYTES = 20_000


def boot_sensor(path, boot_time_s=20):
    limiter = RateLimiter(LinkProfile(daily_bytes=DAILY_BYTES))
    store = RateLimitStore(StateFile(path), limiter)
    store.restore_tokens(boot_time_s)
    return limiter, store


def run_until_killed(path, start_s):
    """Return the bytes that a sensor with a backlog sends in 15 s, with no clean shutdown."""
    limiter, store = boot_sensor(path, start_s)
    sent_bytes = 0
    for second in range(1, 16):
        limiter.refill(1)
        size = min(limiter.get_available_bytes(), 60)
        if size >= 20:
            limiter.consume_tokens([size])
            store.record_spending(start_s + second)
            sent_bytes += size
    return sent_bytes


@pytest.mark.parametrize("is_reboot", [True, False])
def test_rate_limit_store_killed_runs_share_one_daily_limit(tmp_path, is_reboot):
    starts_s = [20 if is_reboot else 20 + 35 * index for index in range(60)]
    sent_bytes = sum(run_until_killed(tmp_path / "limits", start_s) for start_s in starts_s)
    bucket = RateLimiter(LinkProfile(daily_bytes=DAILY_BYTES)).limits["daily"]
    assert 0.9 * bucket.capacity < sent_bytes <= bucket.capacity + bucket.rate_per_s * 60 * 35


def test_rate_limit_store_clean_shutdown_keeps_tokens_exactly(tmp_path):
    limiter, store = boot_sensor(tmp_path / "limits")
    limiter.consume_tokens([100])
    store.save_tokens(20)
    assert (
        boot_sensor(tmp_path / "limits")[0].limits["daily"].tokens == limiter.limits["daily"].tokens
    )


@pytest.mark.parametrize("name", ["damaged", "damaged/unwritable"])
def test_rate_limit_store_unusable_file_starts_empty(tmp_path, name):
    (tmp_path / "damaged").write_bytes(b"\xff{")
    assert boot_sensor(tmp_path / name)[0].limits["daily"].tokens == 0


def create_store(path, link):
    return RateLimitStore(StateFile(path), RateLimiter(link))


@pytest.mark.parametrize("url", ["mqtt://127.0.0.1", "mqtts://127.0.0.1", "udp://localhost"])
def test_charge_connection_many_short_boots_stay_within_the_daily_limit(tmp_path, url):
    plan = plan_transport(LinkProfile(daily_bytes=200_000), Address.parse(url))
    waits_s = [
        create_store(tmp_path / "limits", plan.link).charge_connection(20, plan.connection_bytes)
        for _ in range(80)
    ]
    bucket = RateLimiter(plan.link).limits["daily"]
    charged_count = (bucket.capacity - bucket.cost(plan.link.mtu)) // plan.connection_bytes
    assert 0 < charged_count < 79
    assert waits_s.count(0) == 1 + charged_count


def test_charge_connection_after_the_returned_wait_succeeds_and_spends_tokens(tmp_path):
    link = LinkProfile(daily_bytes=DAILY_BYTES)
    for _ in range(2):
        assert create_store(tmp_path / "limits", link).charge_connection(20, 1500) == 0
    store = create_store(tmp_path / "limits", link)
    wait_s = store.charge_connection(20, 1500)
    assert wait_s == pytest.approx((1500 + 200 - 1000) / (17_500 / 86400))
    assert store.charge_connection(21 + wait_s, 1500) == 0
    limiter, _ = boot_sensor(tmp_path / "limits", 21 + wait_s)
    assert limiter.limits["daily"].tokens == pytest.approx(200, abs=1)


def test_charge_connection_larger_than_the_burst_waits_a_day_of_uptime(tmp_path):
    link = LinkProfile(daily_bytes=DAILY_BYTES)
    assert create_store(tmp_path / "limits", link).charge_connection(20, 8000) == 0
    assert create_store(tmp_path / "limits", link).charge_connection(80_020, 8000) == 6400
    assert create_store(tmp_path / "limits", link).charge_connection(6400, 8000) == 0


def test_wait_for_connection_quota_exhausted_quota_logs_and_honors_stop(tmp_path, caplog):
    link = LinkProfile(daily_bytes=DAILY_BYTES)
    stop = threading.Event()
    stop.set()
    assert wait_for_connection_quota(create_store(tmp_path / "limits", link), 8000, stop)
    assert not wait_for_connection_quota(create_store(tmp_path / "limits", link), 8000, stop)
    assert "daily_bytes allows the next connection in" in caplog.text
