import socket

from waybill.embedded.claims import LOOPBACK, free_ports, is_port_free


def any_port():
    with socket.create_server((LOOPBACK, 0)) as other:
        return other.getsockname()[1]


def test_a_chosen_port_can_be_listened_on_but_is_given_to_no_other_program():
    chosen = set(free_ports(50))
    assert len(chosen) == 50
    assert chosen.isdisjoint(any_port() for _ in range(5_000))
    assert all(map(is_port_free, chosen))
