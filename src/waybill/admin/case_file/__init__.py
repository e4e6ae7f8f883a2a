"""The case file: a zip that tells all that happened to some forms, and needs no Waybill to read."""
