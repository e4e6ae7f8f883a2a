"""What `waybill init` writes."""

from pathlib import Path

from waybill.errors import WaybillError

_FOLDER = Path(__file__).parent


def write_starter(folder: Path) -> list[Path]:
    """Writes all the files, or none if any is already there."""
    sources = [_FOLDER / "waybill.toml", _FOLDER / "contact.html", *sorted(_FOLDER.glob("templates/*"))]
    copies = {folder / source.relative_to(_FOLDER): source for source in sources}
    if taken := next((path for path in copies if path.exists()), None):
        raise WaybillError(f"{taken} already exists, so nothing was written. Choose another folder.")
    try:
        for path, source in copies.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(source.read_bytes())
    except OSError as error:
        raise WaybillError(f"Cannot write {error.filename}: {error.strerror}.") from None
    return list(copies)
