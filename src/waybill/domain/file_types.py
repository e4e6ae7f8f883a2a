"""What a file's name says of it. The tables are our own, so that every machine gives the same answer."""

import re
from unicodedata import category, normalize

from msgspec.structs import replace

from waybill.domain.content import File
from waybill.domain.headers import one_line

UNKNOWN_TYPE = "application/octet-stream"

_OFFICE = "application/vnd.openxmlformats-officedocument"
_EXTENSIONS = {
    "image/jpeg": "jpg jpeg jpe jfif",
    "image/png": "png",
    "image/gif": "gif",
    "image/webp": "webp",
    "image/avif": "avif",
    "image/heic": "heic",
    "image/heif": "heif",
    "image/tiff": "tif tiff",
    "image/bmp": "bmp",
    "image/svg+xml": "svg",
    "video/mp4": "mp4",
    "video/quicktime": "mov",
    "video/3gpp": "3gp",
    "video/webm": "webm",
    "video/x-msvideo": "avi",
    "audio/mpeg": "mp3",
    "audio/mp4": "m4a",
    "audio/ogg": "ogg opus",
    "audio/wav": "wav",
    "text/plain": "txt log",
    "text/csv": "csv",
    "text/html": "html htm",
    "text/calendar": "ics",
    "application/pdf": "pdf",
    "application/rtf": "rtf",
    "application/json": "json",
    "application/xml": "xml",
    "application/zip": "zip",
    "application/msword": "doc",
    "application/vnd.ms-excel": "xls",
    "application/vnd.ms-powerpoint": "ppt",
    f"{_OFFICE}.wordprocessingml.document": "docx",
    f"{_OFFICE}.spreadsheetml.sheet": "xlsx",
    f"{_OFFICE}.presentationml.presentation": "pptx",
    "application/vnd.oasis.opendocument.text": "odt",
    "application/vnd.oasis.opendocument.spreadsheet": "ods",
}
_TYPES = {extension: kind for kind, listed in _EXTENSIONS.items() for extension in listed.split()}

# What runs, installs or mounts when it is opened, on Windows, macOS, Linux or Android.
_EXECUTABLE = """
    ade adp apk app appimage application appref-ms appx appxbundle bash bat cab chm cmd com command cpl csh
    deb desktop diagcab diagcfg diagpack dll dmg ex ex_ exe gadget hta img inf ins iso isp jar jnlp js jse
    ksh lib library-ms lnk mde mjs mpkg msc msh msi msix msixbundle msp mst msu nsh ocx php pif pkg pl ps1
    ps1xml ps2 psc1 psd1 psm1 py pyc pyw pyz rb rdp reg rpm run scf scpt scr sct search-ms settingcontent-ms
    sh shb shs sys url vb vbe vbs vhd vhdx vxd ws wsc wsf wsh xbap xll zsh
"""
_EXECUTABLE_EXTENSIONS = frozenset(_EXECUTABLE.split())
_is_executable_type = re.compile(
    r"(application|text)/(x-)?(ms(dos-program|download|i)|dosexec|executable|mach-binary|sh|shellscript|bat"
    r"|javascript|java-archive|hta|vnd\.microsoft\.portable-executable|vnd\.android\.package-archive)"
).fullmatch
_is_ordinary_extension = re.compile(r"(?!\d+$)[a-z\d]{1,8}").fullmatch  # not the end of `IMG 10.15.32`
_MAX_NAME_LENGTH = 255


def is_executable(file: File) -> bool:
    """Goes by the last extension, as the recipient's machine will. With none, it goes by the stated type."""
    if extension := _extension(file.filename):
        return extension in _EXECUTABLE_EXTENSIONS
    return bool(_is_executable_type(_stated_type(file)))


def labelled(file: File) -> File:
    """With a type and an extension that agree, since a provider may drop mail in which they do not.
    Browsers guess the type: on Windows, that of `rent.csv` is Excel's."""
    name, stated = shown_name(file), _stated_type(file)
    if _is_ordinary_extension(extension := _extension(name)):
        kind = _TYPES.get(extension, UNKNOWN_TYPE if stated in _EXTENSIONS else stated)
        return replace(file, filename=name, content_type=kind)
    if stated in _EXTENSIONS:
        return replace(file, filename=f"{name}.{_EXTENSIONS[stated].split()[0]}", content_type=stated)
    return replace(file, filename=name, content_type=UNKNOWN_TYPE)


def shown_name(file: File) -> str:
    """Any producer can name a file. A long name loses its start, so that it keeps its extension."""
    name = file.filename[-_MAX_NAME_LENGTH:]
    return one_line(name, 2 * _MAX_NAME_LENGTH) or "file"


def _stated_type(file: File) -> str:
    return file.content_type.partition(";")[0].strip().lower()


def _extension(filename: str) -> str:
    """Windows drops dots, spaces and a stream's name from the end, and readers drop what is invisible."""
    name = normalize("NFKC", filename[-_MAX_NAME_LENGTH:]).lower()
    visible = "".join([letter for letter in name if category(letter) not in ("Cc", "Cf")])
    _, dot, extension = visible.removesuffix("::$data").rstrip(". \"'").rpartition(".")
    return extension.strip() if dot else ""
