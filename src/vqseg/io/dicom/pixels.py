"""Decode one frame of a DICOM file to the values that it stands for."""

import io
from functools import cached_property
from typing import Any

import numpy as np
import PIL.Image
from pydicom import encaps, pixels, uid

from vqseg.core.errors import InputError
from vqseg.io.dicom.file import DicomFile

_COLOURS = ("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_RCT", "YBR_ICT", "PALETTE COLOR")
# GDCM may end the process on damaged data, so it gets only what the others cannot decode.
_PLUGINS = dict.fromkeys(uid.JPEG2000TransferSyntaxes, "pillow")
_PLUGINS |= dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls")


class Decoder:
    """Frames of one file, channels first: RGB, or grey with white high and rescaled."""

    def __init__(self, file: DicomFile) -> None:
        self._file = file
        self._photometric = file.header.PhotometricInterpretation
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
        self._options = pixels.as_pixel_options(
            file.header, pixel_keyword=file.pixel_keyword, pixel_vr=file.pixel_vr
        )
        self._options.pop("extended_offsets", None)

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
        """A frame's stored values, colours last and as RGB."""
        syntax, options = self._file.syntax, self._options
        if not syntax.is_encapsulated:
            with self._file.open_pixels() as file:
                return self._decoder.as_array(file, index=index, **options)[0]
        packed = self._file.compressed_frame(index)
        one_frame: Any = options | {"number_of_frames": 1}
        is_plain_jpeg = syntax in (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
        is_plain_jpeg &= options["bits_allocated"] == 8
        if is_plain_jpeg and self._photometric != "RGB":
            # Left to itself Pillow also converts YBR, several times faster than pydicom.
            picture = PIL.Image.open(io.BytesIO(packed), formats=["JPEG"])
            if picture.size[::-1] != self._file.shape:
                raise ValueError("a frame's size is not the header's")
            return np.array(picture.convert("RGB" if "YBR" in self._photometric else "L"))
        plugin = "pillow" if is_plain_jpeg else _PLUGINS.get(syntax, "")
        source = encaps.encapsulate([packed])
        return self._decoder.as_array(source, decoding_plugin=plugin, **one_frame)[0]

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
