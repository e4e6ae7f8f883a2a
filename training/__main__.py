"""uv run --group training python -m training {train,validate FILE,score FILE}"""

import gzip
from pathlib import Path

import typer
from msgspec import json

from training.corpus import FOLDER, read
from training.figures import summary
from training.fit import train as fit
from waybill.config.hazards import MODEL_PATH, shipped_model
from waybill.domain.hazards.detector import Detector
from waybill.domain.hazards.model import Model

app = typer.Typer(add_completion=False)
_FILES = sorted(FOLDER.glob("messages/*.tsv"))


@app.command()
def train() -> None:
    """Write the model that ships."""
    MODEL_PATH.write_bytes(gzip.compress(json.encode(fit(read(*_FILES)), order="sorted"), mtime=0))
    print(f"Wrote {MODEL_PATH.stat().st_size:,} bytes to {MODEL_PATH}.")


@app.command()
def validate(files: list[Path]) -> None:
    """Train without these files of messages, and score them. Tune with this."""
    left_out = {file.resolve() for file in files}
    _report(Model(fit(read(*(file for file in _FILES if file.resolve() not in left_out)))), files)


@app.command()
def score(files: list[Path]) -> None:
    """Score the model that ships."""
    _report(shipped_model(), files)


def _report(model: Model, files: list[Path]) -> None:
    detector = Detector(model, {})
    for file in files:
        print(f"{file}\n{summary([(message, detector.judge(message.text)) for message in read(file)])}")


app()
