import argparse
from collections.abc import Sequence

from .. import settings
from ..cache import layers
from ..cache.entry import FORMAT
from ..cache.folder import StoredFile


def _mebibytes(size: int) -> str:
    return f"{size / (1 << 20):.1f} MiB"


def _total(files: Sequence[StoredFile]) -> str:
    return f"{len(files)} entries, {_mebibytes(sum(file.size for file in files))}"


def main(arguments: argparse.Namespace) -> int:
    store, chosen = layers.user_store(), settings.current()
    if arguments.action == "info":
        print(f"folder   {store.root}")
        print(f"format   {FORMAT}")
        print(f"mode     {chosen.cache}")
        print(f"holds    {_total(store.files())}")
        print(f"limit    {_mebibytes(chosen.cache_size)}")
        return 0
    size = chosen.cache_size if arguments.size is None else arguments.size
    deleted = store.prune(0 if arguments.action == "clear" else size)
    print(f"Deleted {_total(deleted)} from {store.root}")
    return 0
