"""The header and data units (HDUs) of a FITS file, and the conventions by which they store integers."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from hsa._base.checks import Array
from hsa._base.extras import import_optional

from ..image_file import FileError

fits = import_optional("astropy.io.fits", "cli")

BLOCK_BYTES, CARD_BYTES = 2880, 80
_BITPIX_VALUES = (8, 16, 32, 64, -32, -64)
_MAX_AXIS_COUNT = 999
_END_CARD = b"END".ljust(CARD_BYTES)
_MICRO_SIGN = re.compile(rb"\xc2?\xb5|\xce\xbc")  # in Latin-1 or UTF-8


@dataclass(frozen=True)
class Hdu:
    """The header and the location of one HDU."""

    index: int
    offset: int
    raw_header: bytes
    sanitised_header: bytes  # of the same length
    header: Any  # of the decompressed image, if the HDU is tile-compressed
    data_size: int  # in bytes, without padding
    name: str
    shape: tuple[int, ...]  # empty unless the HDU holds an image
    is_compressed: bool
    has_checksum: bool

    @property
    def substituted_cards(self) -> list[tuple[bytes, bytes]]:
        """Each card before END that `_sanitise_card` changed, and its substitute."""
        cards = _split_cards(self.sanitised_header)
        pairs = zip(_split_cards(self.raw_header), cards[: cards.index(_END_CARD)], strict=False)
        return [(card, substitute) for card, substitute in pairs if card != substitute]

    @property
    def data_end(self) -> int:
        return self.offset + len(self.raw_header) + self.data_size

    @property
    def padded_end(self) -> int:
        return self.data_end + -self.data_size % BLOCK_BYTES

    @property
    def label(self) -> str:
        return f"{self.index} ({self.name})" if self.name else str(self.index)


def parse_hdus(file: BinaryIO) -> Iterator[Hdu]:
    """Yield each HDU without reading its data. `fits.open` fails on the special records that may follow the last."""
    index = offset = 0
    while True:
        file.seek(offset)
        if not (keyword := file.read(8)) or (index and not b"XTENSION".startswith(keyword)):
            return
        file.seek(offset)
        hdu = _parse_hdu(_read_raw_header(file, index), index, offset)
        yield hdu
        index, offset = index + 1, hdu.padded_end


def _read_raw_header(file: BinaryIO, index: int) -> bytes:
    blocks = []
    while len(block := file.read(BLOCK_BYTES)) == BLOCK_BYTES:
        blocks.append(block)
        if any(map(_is_end_card, _split_cards(block))):
            return b"".join(blocks)
    raise FileError(f"truncated: the file ends within the header of HDU {index}")


def _is_end_card(card: bytes) -> bool:
    return card[:8].rstrip(b" \0") == b"END"


def _split_cards(raw_header: bytes) -> list[bytes]:
    return [raw_header[offset : offset + CARD_BYTES] for offset in range(0, len(raw_header), CARD_BYTES)]


def _sanitise_card(card: bytes) -> bytes:
    """Return `card`, or a substitute if astropy cannot process it. The output gets the original back."""
    if _is_end_card(card):
        return _END_CARD
    printable = _MICRO_SIGN.sub(lambda match: b"u".rjust(len(match[0])), card).replace(b"\0", b" ")
    printable = re.sub(rb"[^ -~]", b"?", printable)
    if card.startswith(b"CONTINUE"):
        return printable
    try:
        parsed = fits.Card.fromstring(printable)
        _ = parsed.value
        if printable != card:  # astropy would reformat a nonconforming substitute, which must be found again.
            parsed.verify("exception")
    except fits.VerifyError:
        keyword = card[:8] if re.fullmatch(rb"[A-Z0-9_-]+ *", card[:8]) else b"COMMENT "
        return (keyword + b"= 'unparsable'").ljust(CARD_BYTES)
    return printable


def _parse_hdu(raw_header: bytes, index: int, offset: int) -> Hdu:
    sanitised = b"".join(map(_sanitise_card, _split_cards(raw_header)))
    header = fits.Header.fromstring(sanitised)
    keyword = "XTENSION" if index else "SIMPLE"
    if not isinstance(value := header.get(keyword), str if index else bool):
        raise _build_keyword_error(index, keyword, value)
    _check_dimensions(header, index, "")
    if is_compressed := header.get("ZIMAGE") is True:
        _check_dimensions(header, index, "Z")
        _check_tile_count(header, index)
        _check_tile_columns(header, index)
    stored = fits.HDUList.fromstring(sanitised, disable_image_compression=True, do_not_scale_image_data=True)[0]
    hdu = fits.HDUList.fromstring(sanitised, do_not_scale_image_data=True)[0] if is_compressed else stored
    shape = hdu.shape if getattr(hdu, "is_image", False) and 0 not in hdu.shape else ()
    has_checksum = any(keyword in header for keyword in ("CHECKSUM", "DATASUM", "ZHECKSUM", "ZDATASUM"))
    return Hdu(
        index, offset, raw_header, sanitised, hdu.header, stored.size, hdu.name, shape, is_compressed, has_checksum
    )


def _check_dimensions(header: Any, index: int, prefix: str) -> None:
    def check_integer(keyword: str, allowed: Any, default: int | None = None) -> int:
        value = header.get(keyword, default)
        if type(value) is not int or value not in allowed:
            raise _build_keyword_error(index, keyword, value)
        return value

    check_integer(f"{prefix}BITPIX", _BITPIX_VALUES)
    for number in range(1, check_integer(f"{prefix}NAXIS", range(_MAX_AXIS_COUNT + 1)) + 1):
        check_integer(f"{prefix}NAXIS{number}", range(2**63))
        if prefix:
            check_integer(f"ZTILE{number}", range(1, 2**63))
    for keyword in ("PCOUNT", "TFIELDS") if prefix else ("PCOUNT", "GCOUNT"):
        check_integer(keyword, range(2**63), default=None if prefix else 0)


def _check_tile_count(header: Any, index: int) -> None:
    counts = [-(-header[f"ZNAXIS{number}"] // header[f"ZTILE{number}"]) for number in range(1, header["ZNAXIS"] + 1)]
    if counts and (row_count := header.get("NAXIS2", 0)) < math.prod(counts):
        raise FileError(
            f"truncated: HDU {index} has {row_count:,} tiles, and its header declares {math.prod(counts):,}"
        )


def _check_tile_columns(header: Any, index: int) -> None:
    for number in range(1, header["TFIELDS"] + 1):
        for keyword, pattern in (f"TTYPE{number}", r".+"), (f"TFORM{number}", r"\d*[LXBIJKAEDCMPQ]\S*"):
            if not isinstance(value := header.get(keyword), str) or not re.fullmatch(pattern, value, re.IGNORECASE):
                raise _build_keyword_error(index, keyword, value)


def _build_keyword_error(index: int, keyword: str, value: Any) -> FileError:
    description = "missing or undefined" if value is None else repr(value)
    return FileError(f"invalid FITS header in HDU {index}: {keyword} is {description}")


def read_stored_values(file: BinaryIO, hdu: Hdu) -> Array:
    """Return an image in native byte order, without applying BSCALE, BZERO or BLANK."""
    file.seek(hdu.data_end - hdu.data_size)
    content = hdu.sanitised_header + file.read(hdu.padded_end - file.tell())
    try:
        data = fits.HDUList.fromstring(content, do_not_scale_image_data=True)[0].data
    except (KeyError, TypeError) as error:  # astropy does not validate the keywords of the tile table.
        raise FileError(f"invalid tile compression keywords in HDU {hdu.index}: {error.args[0]}") from None
    return data.astype(data.dtype.name)


def flip_signedness(data: Array) -> tuple[Array, int]:
    """Return integers shifted by half of their range into the dtype of the other signedness, and the shift."""
    half_range = 1 << (8 * data.itemsize - 1)
    bits = data.astype(f"u{data.itemsize}") ^ np.array(half_range, f"u{data.itemsize}")
    return (bits, half_range) if data.dtype.kind == "i" else (bits.view(f"i{data.itemsize}"), -half_range)


def is_storable_dtype(dtype: np.dtype[Any]) -> bool:
    """FITS has unsigned 8-bit and signed wider integers. The other integer types are stored with BZERO."""
    return dtype.kind == "f" or (dtype.kind == "u") == (dtype.itemsize == 1)
