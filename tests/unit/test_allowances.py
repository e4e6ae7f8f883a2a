from types import SimpleNamespace

from waybill.consumers.allowances import Drains
from waybill.domain.control import Board, Pause, ShardStatus


def test_a_stalled_shard_does_not_earn_the_share_that_another_spent_meanwhile():
    board, clock = Board(), SimpleNamespace(elapsed=lambda: 0)
    board.apply(Pause(queue="leasing", since=1, actor="ops", note="", until=2, resumed=True, rate=20.0))
    station = SimpleNamespace(board=board, clock=clock, log=SimpleNamespace(shards=2))
    drains = Drains(station, 0, SimpleNamespace(wake_in=lambda _: None))
    assert drains.allowance("leasing") == 0
    board.apply(ShardStatus(shard=1, worker="other", drained={"leasing": 2}))
    clock.elapsed = lambda: 1_000
    assert drains.allowance("leasing") == 10
    drains.spend("leasing", 10)
    clock.elapsed = lambda: 2_000
    assert drains.allowance("leasing") == 20
