"""NumPy's .npy files."""

import math
import tokenize
from pathlib import Path
from typing import BinaryIO

import numpy as np

from .image_file import FileError, Image, ImageFile
from .streams import check_declared_size, describe_trailing_bytes


def read(path: Path, limit: int) -> ImageFile:
    with path.open("rb") as file:
        is_version_1 = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
        try:
            shape, _, dtype = read_header(file)
        except tokenize.TokenError as error:
            raise FileError(f"invalid .npy header: {error.args[0]}") from None
        if dtype.hasobject:
            raise FileError(f"unsupported values: it holds pickled objects (dtype={dtype}), not real numbers")
        check_declared_size(path, file.tell() + math.prod(shape) * dtype.itemsize, shape, limit)
        file.seek(0)
        data = np.load(file, allow_pickle=False)
        return ImageFile((Image(data),), dropped_content=describe_trailing_bytes(file, " (such as further arrays)"))


def write(file: BinaryIO, image_file: ImageFile) -> None:
    np.save(file, image_file.images[0].data, allow_pickle=False)
