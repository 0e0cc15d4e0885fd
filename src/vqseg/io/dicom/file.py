"""One DICOM file: its header, and its frames decoded one at a time."""

import io
import itertools
import warnings
from functools import cache, cached_property, lru_cache, reduce
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import PIL.Image
import pydicom
from pydicom import encaps, filereader, pixels, uid
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.tag import BaseTag

from vqseg.core.errors import InputError
from vqseg.io import headers

_CONVERTED = "UnassignedPerFrameConvertedAttributesSequence"  # a classic file's, in an enhanced one
_FRAME_STARTS = (b"\xff\xd8", b"\xff\x4f")  # of JPEG and of JPEG 2000
_ITEM_HEADER = 8
_PLAIN_KINDS = ("US", "DS", "IS", "CS", "UI")  # value representations that need no character set
_PLAIN_SYNTAXES = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian)
_COLOURS = ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_RCT", "YBR_ICT", "PALETTE COLOR")
# GDCM may end the process on damaged data, so it gets only what the others cannot decode.
_PLUGINS = dict.fromkeys(uid.JPEG2000TransferSyntaxes, "pillow")
_PLUGINS |= dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls")
# pydicom's decoding options, and the attributes that give them.
_PIXEL_OPTIONS = {
    "photometric_interpretation": "PhotometricInterpretation",
    "bits_allocated": "BitsAllocated",
    "bits_stored": "BitsStored",
    "pixel_representation": "PixelRepresentation",
    "planar_configuration": "PlanarConfiguration",
}

# pydicom remarks on every value that bends the standard, and its remarks quote patients' data.
warnings.filterwarnings("ignore", category=UserWarning, module="pydicom")


class DicomFile:
    """The header is parsed once; pixel data stay on disk.

    Attributes
    ----------
    pixel_keyword
        The name of its pixel data element, or None if it has none.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._inflated: bytes | None = None
        self._offset = self._length = 0
        self.pixel_keyword: str | None = None
        self.pixel_vr = "OW"
        with path.open("rb") as file:
            self.header: Any = pydicom.dcmread(
                file, defer_size=4096, stop_before_pixels=True, force=True
            )
            implicit, little = map(bool, self.header.original_encoding)
            rest = filereader.data_element_generator(file, implicit, little, defer_size=0)
            element: Any = next(rest, None)
        unstated = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        self.syntax: uid.UID = self.header.file_meta.get("TransferSyntaxUID", unstated)
        if self.syntax == uid.DeflatedExplicitVRLittleEndian:
            self.header = pydicom.dcmread(path)
            self._inflated = self.header.get("PixelData")
            if self._inflated:
                self.pixel_keyword, self._length = "PixelData", len(self._inflated)
        elif element:
            self.pixel_keyword = pydicom.datadict.keyword_for_tag(element.tag)
            self.pixel_vr = element.VR or "OW"
            self._offset, self._length = element.value_tell, element.length

    def get(self, keyword: str) -> Any:
        """Look up an attribute of the header; None if it is absent."""
        return _get(self.header, keyword)

    @cached_property
    def frames(self) -> int:
        return int(self.get("NumberOfFrames") or 1)

    @cached_property
    def shape(self) -> tuple[int, int]:
        return int(self.get("Rows")), int(self.get("Columns"))

    @cached_property
    def samples(self) -> int:
        return self.get("SamplesPerPixel") or 1

    @property
    def frame_bits(self) -> int:
        samples = 2 if self.get("PhotometricInterpretation") == "YBR_FULL_422" else self.samples
        return self.shape[0] * self.shape[1] * samples * self.get("BitsAllocated")

    def check(self) -> None:
        """Refuse it if its header claims more than the limits or than it holds."""
        headers.check_size(self.path, self.shape, self.samples, self.frames)
        claimed = (self.frames * self.frame_bits + 7) // 8
        if self.syntax.is_encapsulated:
            ratio = 64 if self.syntax == uid.RLELossless else headers.ANY_RATIO
            headers.check_holds(self.path, claimed, ratio)
            headers.check_holds(self.path, sum(self.fragments[-1]))
            if (
                self.syntax not in uid.MPEGTransferSyntaxes
                and len(self._frame_ranges) < self.frames
            ):
                raise EOFError(f"it holds {len(self._frame_ranges)} of {self.frames} frames")
        elif self._length < claimed:
            raise EOFError(f"its header claims {claimed:,} bytes and it holds {self._length:,}")
        elif self._inflated is None:
            headers.check_holds(self.path, self._offset + claimed)

    def open_pixels(self) -> BinaryIO:
        """Open the file at the start of its pixel data."""
        file = self.path.open("rb") if self._inflated is None else io.BytesIO(self._inflated)
        file.seek(self._offset)
        return file

    @cached_property
    def fragments(self) -> list[tuple[int, int]]:
        """The offset and length of each piece of compressed pixel data."""
        with self.open_pixels() as file:
            encaps.parse_basic_offsets(file)
            fragments = []
            for offset in encaps.parse_fragments(file)[1]:
                file.seek(offset + 4)
                fragments.append((offset + _ITEM_HEADER, int.from_bytes(file.read(4), "little")))
        if not fragments:
            raise EOFError("its pixel data are empty")
        return fragments

    @cached_property
    def _frame_ranges(self) -> list[tuple[int, int]]:
        """Each frame's range of fragments. pydicom would search the file anew for every frame."""
        starts = list(range(len(self.fragments)))
        if self.frames == 1:
            starts = [0]
        elif len(starts) > self.frames and self.syntax != uid.RLELossless:
            with self.open_pixels() as file:
                starts = [
                    i for i in starts if _read(file, self.fragments[i][0], 2) in _FRAME_STARTS
                ]
        return list(itertools.pairwise([*starts, len(self.fragments)]))

    def compressed_frame(self, index: int) -> bytes:
        start, stop = self._frame_ranges[index]
        with self.open_pixels() as file:
            return b"".join(_read(file, *part) for part in self.fragments[start:stop])

    def group(self, frame: int, sequence: str) -> Any:
        """Return a frame's functional group in an enhanced file, or else the header itself."""
        for keyword, place in ("PerFrame", frame), ("Shared", 0):
            groups = self.get(f"{keyword}FunctionalGroupsSequence")
            if groups and (items := _get(groups[place], sequence)):
                return items[0]
        return _inside(self.header, sequence)

    def value(self, frame: int, path: str | tuple[int, int, str]) -> Any:
        """Look up an attribute of a frame; None if it is absent.

        ``path`` is "Sequence/Keyword", at any depth, and a sequence that the file lacks is passed
        over. For a private attribute it is the group, the offset and the creator.
        """
        if isinstance(path, tuple):
            try:
                return self.header.get_private_item(*path).value
            except KeyError:
                return None
        *sequences, keyword = path.split("/")
        item = self.group(frame, sequences[0]) if sequences else self.header
        if item is self.header and self.get("PerFrameFunctionalGroupsSequence"):
            converted = self.group(frame, _CONVERTED)
            item = converted if keyword in converted else item
        return _get(reduce(_inside, sequences[1:], item), keyword)


def _get(item: Any, keyword: str) -> Any:
    """Do ``item.get(keyword)``, but parse a value that the files of a series share only once."""
    tag, kind = _look_up(keyword)
    if (element := item.get_item(tag)) is None:
        return None
    if element.is_raw and kind in _PLAIN_KINDS and element.VR in (kind, None):
        return _parse(element._replace(value_tell=0))
    return item[tag].value


@cache
def _look_up(keyword: str) -> tuple[BaseTag, str]:
    tag = pydicom.tag.Tag(keyword)
    return tag, pydicom.datadict.dictionary_VR(tag)


@lru_cache(maxsize=256)
def _parse(element: RawDataElement) -> Any:
    return convert_raw_data_element(element).value


def _inside(item: Any, sequence: str) -> Any:
    """Return the first item of a sequence, or ``item`` itself if it lacks that sequence."""
    return (_get(item, sequence) or [item])[0]


def _read(file: BinaryIO, offset: int, length: int) -> bytes:
    file.seek(offset)
    return file.read(length)


class Decoder:
    """Frames of one file, channels first: RGB, or grey with white high and rescaled."""

    def __init__(self, file: DicomFile) -> None:
        self._file = file
        self._photometric = file.get("PhotometricInterpretation")
        self.colour = self._photometric in _COLOURS
        if not self.colour and not self._photometric.startswith("MONOCHROME"):
            raise InputError(
                f"{file.path} has the colour space {self._photometric}, which is not read. "
                "Export it as grey, RGB or YBR_FULL."
            )
        try:
            self._decoder = pixels.get_decoder(file.syntax)
        except NotImplementedError:
            raise self._unknown_syntax() from None
        is_deep = file.syntax == uid.JPEGExtended12Bit and file.header.BitsStored > 8
        if is_deep or not self._decoder.is_available:
            raise self._unknown_syntax()
        stated = {option: file.get(keyword) for option, keyword in _PIXEL_OPTIONS.items()}
        self._options = {option: value for option, value in stated.items() if value is not None}
        self._options |= {
            "rows": file.shape[0],
            "columns": file.shape[1],
            "samples_per_pixel": file.samples,
            "number_of_frames": file.frames,
            "pixel_keyword": file.pixel_keyword,
            "pixel_vr": file.pixel_vr,
        }

    def frame(self, index: int) -> np.ndarray:
        values = self.stored(index)
        if self._photometric == "PALETTE COLOR":
            return self._palette.take(values, axis=1, mode="clip")
        if self.colour:
            return np.moveaxis(values, -1, 0).copy()
        if self._photometric == "MONOCHROME1":
            is_unsigned = values.dtype.kind == "u"
            values = (2 ** self._options["bits_stored"] - 1 if is_unsigned else -1) - values
        if self._rescales is not None:
            slope, intercept = self._rescales[index]
            values = values.astype(np.float32) * slope + intercept
        return values[np.newaxis]

    def stored(self, index: int) -> np.ndarray:
        """Decode a frame's stored values, with colours last and as RGB."""
        syntax, options = self._file.syntax, self._options
        is_plain = self._file.samples == 1 and self._file.pixel_keyword == "PixelData"
        if is_plain and syntax in _PLAIN_SYNTAXES and options["bits_allocated"] in (8, 16):
            return self._read_plain(index)
        if not syntax.is_encapsulated:
            with self._file.open_pixels() as file:
                return self._decoder.as_array(file, index=index, **options)[0]
        packed = self._file.compressed_frame(index)
        one_frame: Any = options | {"number_of_frames": 1}
        is_plain_jpeg = syntax in (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
        is_plain_jpeg &= options["bits_allocated"] == 8
        if is_plain_jpeg and self._photometric != "RGB":
            # Left to itself Pillow also converts YBR, several times faster than pydicom.
            bitmap = PIL.Image.open(io.BytesIO(packed), formats=["JPEG"])
            if bitmap.size[::-1] != self._file.shape:
                raise ValueError("a frame's size is not the header's")
            return np.array(bitmap.convert("RGB" if "YBR" in self._photometric else "L"))
        plugin = "pillow" if is_plain_jpeg else _PLUGINS.get(syntax, "")
        source = encaps.encapsulate([packed])
        return self._decoder.as_array(source, decoding_plugin=plugin, **one_frame)[0]

    def _read_plain(self, index: int) -> np.ndarray:
        """Read uncompressed grey values, without the cost of setting up pydicom's decoder."""
        bits, is_signed = self._options["bits_allocated"], self._options["pixel_representation"]
        values = np.empty(self._file.shape, f"<{'i' if is_signed else 'u'}{bits // 8}")
        with self._file.open_pixels() as file:
            file.seek(index * values.nbytes, io.SEEK_CUR)
            if file.readinto(values.data) < values.nbytes:  # type: ignore[attr-defined]
                raise EOFError("its pixel data end early")
        if unused := bits - self._options["bits_stored"]:  # these bits may hold an overlay
            values <<= unused
            values >>= unused
        return values

    @cached_property
    def _palette(self) -> np.ndarray:
        header = self._file.header
        if not self._file.syntax.is_little_endian:  # pydicom takes plain tables as little-endian
            for colour in "Red", "Green", "Blue":
                if table := header.get(keyword := f"{colour}PaletteColorLookupTableData"):
                    header[keyword].value = np.frombuffer(table, np.uint16).byteswap().tobytes()
        indices = np.arange(2 ** min(self._options["bits_stored"], 16), dtype=np.uint16)
        return pixels.apply_color_lut(indices, header)[:, :3].T.copy()

    @cached_property
    def _rescales(self) -> np.ndarray | None:
        """Each frame's slope and intercept, or None if they change nothing."""
        frames, value = range(self._file.frames), self._file.value
        rescale = "PixelValueTransformationSequence/Rescale"
        pairs = [
            (value(i, f"{rescale}Slope") or 1, value(i, f"{rescale}Intercept") or 0) for i in frames
        ]
        return None if set(pairs) == {(1, 0)} else np.array(pairs, np.float32)

    def _unknown_syntax(self) -> InputError:
        return InputError(
            f"{self._file.path} is compressed as {self._file.syntax.name} at "
            f"{self._file.header.BitsStored} bits, which is not read. Export it uncompressed."
        )
