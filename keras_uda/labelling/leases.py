"""What one page of the tool shows is kept from the other pages for a while."""

import time
from collections.abc import Collection

_SECONDS = 20


class Leases:
    def __init__(self) -> None:
        # By page and screen: the images, and when they were last seen to be shown.
        self._held: dict[tuple[str, str], tuple[Collection[str], float]] = {}

    def take(self, page: str, screen: str, images: Collection[str]) -> None:
        self._held[page, screen] = images, time.monotonic()

    def renew(self, page: str, screen: str) -> None:
        if lease := self._held.get((page, screen)):
            self.take(page, screen, lease[0])

    def of_others(self, page: str) -> set[str]:
        since = time.monotonic() - _SECONDS
        self._held = {key: lease for key, lease in self._held.items() if lease[1] > since}
        others = (images for (name, _), (images, _) in self._held.items() if name != page)
        return {image for images in others for image in images}
