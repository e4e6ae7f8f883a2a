"""The `RepeatIndex` port on a disk that can be wiped or full."""

from waybill.errors import UnavailableError


class Disk:
    """It outlives a process. What an index has not written to it by then is lost."""

    def __init__(self):
        self.files = {}
        self.full = False


class MemoryIndex:
    def __init__(self, disk, process, shard, lineage, name="repeats"):
        self._disk, self._process, self._file, self._lineage = disk, process, (name, shard), lineage
        self._require_room()
        saved_lineage, sightings, covered = disk.files.get(self._file, (None, {}, 0))
        self._sightings, self.covered = (dict(sightings), covered) if saved_lineage == lineage else ({}, 0)

    def find(self, keys):
        return {key: self._sightings[key] for key in keys if key in self._sightings}

    def add(self, sightings, covered):
        self._require_room()
        self._sightings |= sightings
        self.covered = covered

    def forget(self, before):
        self._sightings = {key: seen for key, seen in self._sightings.items() if seen.at >= before}
        self.close()

    def close(self):
        if not self._process.dead and not self._disk.full:
            self._disk.files[self._file] = self._lineage, dict(self._sightings), self.covered

    def _require_room(self):
        if self._disk.full:
            self._disk.files.pop(self._file, None)
            self._process.mishap()
            raise UnavailableError("The index failed (the disk is full), and will be rebuilt.")
