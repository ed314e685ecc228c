"""What results that draw themselves have in common."""

from pathlib import Path
from typing import Any

from mrcnn.errors import InputError
from mrcnn.storage import StrPath, write_bytes


class Drawn:
    """Its subclasses have a `plot`, which gives a still picture, and may have a `view`, which turns in 3D."""

    def save(self, path: StrPath) -> None:
        """The picture as .png, or the 3D view as .html."""
        write_bytes(path, self.encode(Path(path).suffix))

    def encode(self: Any, ending: str) -> bytes:
        """The content of a file with this ending."""
        endings = (".png", ".html") if hasattr(self, "view") else (".png",)
        if ending.lower() not in endings:
            raise InputError(f"this picture is saved as {' or '.join(endings)}, not as {ending!r}")
        return self._repr_png_() if ending.lower() == ".png" else self.view().to_html().encode()

    def _repr_png_(self: Any) -> bytes:
        from mrcnn.plots.style import to_png

        return to_png(self.plot())
