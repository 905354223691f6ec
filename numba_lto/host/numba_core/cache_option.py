"""What stands in a dispatcher for ``cache=True``, in place of the host's own cache."""

from ...cache import layers
from ...errors import SettingError


class CacheRequested:
    """Each host mixes this into its own ``NullCache``."""

    @property
    def cache_path(self) -> str | None:
        try:
            return layers.user_store().root
        except SettingError:
            return None
