from waybill.audit.id_ranges import chunks  # noqa: F401
