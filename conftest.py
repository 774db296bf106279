"""nbval checks the chapters against the published records alone: no training, data or downloads."""

import os
import tempfile


def pytest_configure(config):
    empty = tempfile.TemporaryDirectory()
    config.add_cleanup(empty.cleanup)
    os.environ.update(DLM_TRAIN="0", DLM_OFFLINE="1", DLM_RUNS=empty.name, DLM_DATA=empty.name)
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # exact comparisons are for the CPU; benchmarks/gpu.py checks a GPU
