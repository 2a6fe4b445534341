"""The codecs of a rewritten array. Only those known to be lossless are reused."""

from typing import Any

import numpy as np

# These treat a chunk as bytes, so they suit any dtype.
_BYTE_CODECS = {
    *("blosc", "brotli", "bz2", "deflate", "gzip", "lz4", "lz4f", "lzf", "lzma", "lzw", "snappy", "zlib", "zstd"),
    *("adler32", "base64", "crc32", "crc32c", "fletcher32", "jenkins_lookup3"),
}
# These are configured for an item size or a dtype.
_TYPED_CODECS = {"bitshuffle", "packbits", "shuffle", "transpose"}


def _is_reusable(codec: Any, dtype: np.dtype[Any], is_input_unchanged: bool) -> bool:
    """`is_input_unchanged` is whether `codec` will receive the dtype that it was configured for."""
    description = codec.to_dict() if hasattr(codec, "to_dict") else codec.get_config()  # Zarr 3, or Zarr 2
    name = (description.get("name") or description["id"]).removeprefix("numcodecs.").removeprefix("imagecodecs_")
    if name == "delta" and is_input_unchanged:
        options = description.get("configuration", description)
        # Differences of floats are rounded, and those in a narrower `astype` overflow.
        return dtype.kind in "iu" and all(np.dtype(options.get(key) or dtype) == dtype for key in ("dtype", "astype"))
    return name in _BYTE_CODECS or (name in _TYPED_CODECS and is_input_unchanged)


def select_codecs(array: Any, dtype: np.dtype[Any]) -> dict[str, Any]:
    """Return the `filters` and `compressors` for new values of `dtype` in an array like `array`.

    Each codec is configured for the output of the one before it, so a list is reused whole or replaced by the default.
    Zarr 3's array-to-bytes codec, which may be an image codec such as JPEG, always becomes plain bytes.
    """
    is_unchanged = dtype == array.dtype
    keeps_filters = all(_is_reusable(codec, dtype, is_unchanged) for codec in array.filters)
    keeps_serializer = array.serializer is None or array.serializer.to_dict()["name"] == "bytes"
    keeps_compressors = keeps_serializer and all(
        _is_reusable(codec, dtype, is_unchanged and keeps_filters) for codec in array.compressors
    )
    return {
        "filters": array.filters if keeps_filters else "auto",
        "compressors": (array.compressors or None) if keeps_compressors else "auto",
    }
