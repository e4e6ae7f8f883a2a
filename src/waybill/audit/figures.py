from waybill.audit.status_figures import AttemptsAt, Figures, PossibleHazards, QueueFigures  # noqa: F401
