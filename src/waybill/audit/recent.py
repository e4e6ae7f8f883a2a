from waybill.audit.recent_activity import WINDOW_S  # noqa: F401
