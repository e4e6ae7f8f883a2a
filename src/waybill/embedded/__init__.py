"""The services that `waybill up` runs itself, and the processes that hold them."""
