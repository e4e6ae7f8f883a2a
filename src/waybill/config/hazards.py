"""The hazard model that ships with Waybill."""

import gzip
from functools import cache
from hashlib import sha256
from pathlib import Path

from msgspec import json

from waybill.domain.hazards.model import Model
from waybill.domain.hazards.weights import ModelFile

MODEL_PATH = Path(__file__).with_name("hazard_model.json.gz")


@cache
def shipped_model() -> Model:
    return Model(json.decode(gzip.decompress(MODEL_PATH.read_bytes()), type=ModelFile))


@cache
def model_revision() -> str:
    return sha256(MODEL_PATH.read_bytes()).hexdigest()[:16]
