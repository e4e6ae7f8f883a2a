"""Which addresses are one mailbox."""


def mailbox(address: str) -> str:
    """Large providers ignore case, dots and a +tag."""
    local, _, domain = address.lower().rpartition("@")
    return f"{local.partition('+')[0].replace('.', '')}@{domain}"
