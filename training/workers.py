"""Worker processes. They are forked, so that they share the decoded images and start at once.

Only workers run the installed models. The main process therefore caches none, and workers that start after an export
load the new files.
"""

import gc
import multiprocessing
from multiprocessing.context import ForkContext

from training.config import Config
from training.datasets.source import load_collections


def prepare_fork(config: Config) -> ForkContext:
    load_collections(config.image_directory)
    gc.collect()  # A child that collected the parent's CUDA tensors would abort.
    return multiprocessing.get_context("fork")
