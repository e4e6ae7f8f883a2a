from waybill.consumers.live_config import Setup
from waybill.consumers.parts import WorkerParts as Station

__all__ = ["Setup", "Station"]
