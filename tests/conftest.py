import os
import shutil

os.environ |= {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "CUDA_VISIBLE_DEVICES": "",
}
os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "HF_HUB_DISABLE_TELEMETRY": "1", "DVC_NO_ANALYTICS": "1"}
os.environ["OMP_NUM_THREADS"] = "1"  # the models are tiny, and the tests run side by side

import pytest
import tiny
import torch
from hypothesis import settings

from ropewalk.contracts.settings import Splits
from ropewalk.corpus.building import build_store
from ropewalk.corpus.codec import Codec
from ropewalk.corpus.finding import find_files
from ropewalk.corpus.reading import read_texts
from ropewalk.corpus.store import Store

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    return tiny.save_model(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def codec(llama):
    return Codec(llama)


@pytest.fixture(scope="session")
def text(tmp_path_factory):
    return tiny.save_text(tmp_path_factory.mktemp("corpus") / "text")


@pytest.fixture(scope="session")
def store(tmp_path_factory, codec, text):
    folder = tmp_path_factory.mktemp("store")
    build_store(read_texts(find_files([str(text)])), codec, Splits(), 0, folder)
    return Store(folder, codec)


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """A project after one run of the real DAG. Its name is as awkward as users' can be."""
    project = tiny.save_project(tmp_path_factory.mktemp("run") / "Zoë's {run} [1] 50% $x")
    tiny.cli(project, "run")
    return project


@pytest.fixture
def project(finished, tmp_path):
    """A copy of that project, to change."""
    return shutil.copytree(finished, tmp_path / "copy", symlinks=True)


@pytest.fixture(params=["mkl", "onednn"])
def either_library(request, monkeypatch):
    if request.param == "onednn" and not torch.backends.mkldnn.is_available():
        pytest.skip("this torch has no oneDNN")
    for module in ("cpu", "kernels", "model"):
        monkeypatch.setattr(f"ropewalk.engine.{module}.prefers_onednn", lambda: request.param == "onednn")
