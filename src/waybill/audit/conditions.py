from waybill.audit.wait_causes import Conditions  # noqa: F401
