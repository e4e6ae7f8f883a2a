"""Moving to `import_file`."""

from waybill.producers.import_file import ImportFile
from waybill.producers.import_file import Row as Row

RowFile = ImportFile
