from types import SimpleNamespace

from waybill.consumers.sending.quotas import Drains
from waybill.domain.control import ControlState, Pause, ShardStatus


def test_a_stalled_shard_does_not_earn_the_share_that_another_spent_meanwhile():
    control_state, clock = ControlState(), SimpleNamespace(elapsed=lambda: 0, wake_in=lambda _: None)
    control_state.apply(
        Pause(queue="leasing", since=1, actor="ops", note="", until=2, resumed=True, rate=20.0)
    )
    drains = Drains(SimpleNamespace(control_state=control_state, shards=2), 0, clock)
    assert drains.allowance("leasing") == 0
    control_state.apply(ShardStatus(shard=1, worker="other", drained={"leasing": 2}))
    clock.elapsed = lambda: 1_000
    assert drains.allowance("leasing") == 10
    drains.spend("leasing", 10)
    clock.elapsed = lambda: 2_000
    assert drains.allowance("leasing") == 20
