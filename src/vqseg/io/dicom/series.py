"""Find the files of one series in a folder."""

from collections import defaultdict
from pathlib import Path

from vqseg.core.errors import InputError
from vqseg.io.channels import contrast_in
from vqseg.io.dicom.file import DicomFile
from vqseg.io.formats import DICOM, has_extension, looks_like_dicom, reading, split_series


def files_of(path: Path) -> list[DicomFile]:
    """The file itself, or the one series in a folder, or the series that ``folder@7`` chooses."""
    folder, wanted = split_series(path)
    if not folder.is_dir():
        file = DicomFile(path)
        if not _holds_pixels(file):
            raise InputError(
                f"{path} holds no DICOM image. Give an image, or the folder of a series."
            )
        return [file]
    series = _series_in(folder)
    if not series:
        raise InputError(f"{folder} holds no DICOM image. Give a file, or a folder of one series.")
    if wanted in series:
        return series[wanted]
    scans = [files for files in series.values() if not _is_by_product(files[0])]
    scans = scans or list(series.values())
    if wanted is None and len(scans) == 1:
        return scans[0]
    found = f"holds {len(series)} series" if wanted is None else f"has no series {wanted}"
    listing = "".join(f"\n  {folder}@{key}  {_describe(files)}" for key, files in series.items())
    raise InputError(f"{folder} {found}. Choose one by giving its path:{listing}")


def _series_in(folder: Path) -> dict[str, list[DicomFile]]:
    """Images by series number; where numbers repeat they become 7.1, 7.2."""
    by_uid = defaultdict(list)
    for path in sorted(folder.rglob("*")):
        if file := _image_in(path):
            by_uid[file.header.get("SeriesInstanceUID")].append(file)
    by_number = defaultdict(list)
    for files in by_uid.values():
        by_number[int(files[0].header.get("SeriesNumber") or 0)].append(files)
    return {
        f"{number}.{place}" if len(namesakes) > 1 else str(number): files
        for number, namesakes in sorted(by_number.items())
        for place, files in enumerate(namesakes, 1)
    }


def _image_in(path: Path) -> DicomFile | None:
    """None for a stray file. A cut-off image is refused, as the series would lack a slice."""
    if not path.is_file() or path.name.startswith("."):
        return None
    with reading(path, "DICOM"):
        if not looks_like_dicom(path):
            if has_extension(path, *DICOM.extensions) and path.stat().st_size == 0:
                raise EOFError("it is empty")
            return None
        file = DicomFile(path)
        return file if _holds_pixels(file) else None


def _holds_pixels(file: DicomFile) -> bool:
    """False for a report, a directory and the like. An image without pixels is cut off."""
    kind = file.header.file_meta.get("MediaStorageSOPClassUID")
    is_image = not kind or "Image Storage" in kind.name or not file.header
    if is_image and file.header.preamble and not file.pixel_keyword:
        raise EOFError("it ends before its pixels")
    return bool(file.pixel_keyword)


def _is_by_product(file: DicomFile) -> bool:
    """Screenshots and segmentations lie beside a scan without being a choice."""
    kind = file.header.get("SOPClassUID")
    return bool(kind) and ("Secondary Capture" in kind.name or "Segmentation" in kind.name)


def _describe(files: list[DicomFile]) -> str:
    """Descriptions are free text and may name the patient, so only a contrast is taken."""
    header = files[0].header
    parts = [
        header.get("Modality"),
        contrast_in(str(header.get("SeriesDescription"))),
        f"{sum(file.frames for file in files)} image(s) of {header.Rows}×{header.Columns}",
        *(
            f"{name} {float(header[keyword].value):g} ms"
            for name, keyword in (("TR", "RepetitionTime"), ("TE", "EchoTime"))
            if header.get(keyword)
        ),
    ]
    return ", ".join(filter(None, parts))
