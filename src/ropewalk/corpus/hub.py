"""Hugging Face datasets, streamed. No code of a dataset's own is run."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from ropewalk.contracts.errors import Refusal
from ropewalk.contracts.sources import Source


@contextmanager
def asking_hub(name: str, what: str) -> Iterator[None]:
    """`what` is the local thing that `name` was not."""
    from huggingface_hub.errors import GatedRepoError

    try:
        yield
    except GatedRepoError:
        raise Refusal(
            f"{name} is gated. Accept its terms on its Hugging Face page, then type `hf auth login`."
        ) from None
    except Exception as error:  # the hub's errors share no class with its HTTP client's
        cause = str(error).strip().partition("\n")[0]
        raise Refusal(
            f"'{name}' is not {what}, and Hugging Face did not serve it ({cause}). "
            "Check the name and the network. A private or gated one needs `hf auth login`."
        ) from None


def dataset_commit(source: Source) -> str:
    from huggingface_hub import HfApi

    with asking_hub(str(source.dataset), "a path"):
        return str(HfApi().dataset_info(str(source.dataset), revision=source.revision).sha)


def dataset_records(source: Source) -> Iterator[Any]:
    import datasets

    try:
        rows = datasets.load_dataset(
            source.dataset, source.subset, split=source.split, revision=source.revision, streaming=True
        )
        yield from islice(rows.decode(False) if rows.features else rows, source.limit)
    except Exception as error:  # each file format and transport has errors of its own
        raise Refusal(f"Cannot read the dataset {source.dataset}: {error}") from None
