"""The file store, for whoever adds uploads to it."""

from waybill.adapters.files import Draft, FileStore
from waybill.config.settings import Settings
from waybill.content.ownership import Ownership, TakenError
from waybill.control import Control
from waybill.domain.content import File


def ownership_of(settings: Settings) -> Ownership:
    return Ownership(FileStore(settings.files, settings.data_dir, area="content/owner"), settings)


class OwnedUploads(FileStore):
    """Takes no file while another installation owns the store, since that one would delete it as a stray."""

    def __init__(self, settings: Settings, control: Control) -> None:
        super().__init__(settings.files, settings.data_dir)
        self._ownership = ownership_of(settings)
        self._control = control

    async def keep(self, draft: Draft, filename: str, content_type: str) -> File:
        try:
            await self._ownership.check(self._control.state)
        except TakenError:  # the log may not have been read yet, or not since a restore
            await self._control.catch_up()
            await self._ownership.check(self._control.state)
        return await super().keep(draft, filename, content_type)
