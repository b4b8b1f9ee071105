"""Compress the libraries that a wheel probably needs, while the command line is still being imported.

Importing takes a third of a short repair, and leaves every other core idle. So this module imports little, and makes
do with a guess at the loader's search. A wrong guess costs only that idle time: a piece is used only for a file that
the resolver has chosen, and only once it has been read back against that file.
"""

import os
import threading
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice

from wheelfix._elf import image as elf
from wheelfix._elf.image import Image
from wheelfix._elf.outline import Outline, outline_of
from wheelfix._platforms.tables import system_libraries
from wheelfix._wheel import codec
from wheelfix._wheel.zipread import WHOLE, ZipReader

#: Beside the repair of a larger wheel, a head start would not show.
_LARGEST_WHEEL = 16 << 20
_MOST_MODULES, _MOST_PIECES = 4, 24
#: These stand in for ld.so.cache, the parsing of which would hold the imports up.
_SYSTEM_FOLDERS = "/usr/local/lib64:/usr/local/lib:/usr/lib/{machine}-linux-gnu:/usr/lib64:/usr/lib"


class HeadStart:
    """A thread that works until `stop`, or until it has compressed a few pieces at the usual level."""

    def __init__(self, wheel: str, environ: Mapping[str, str]) -> None:
        self._guess = _Guess(wheel, environ.get("LD_LIBRARY_PATH", ""))
        self._pieces: defaultdict[tuple[str, Outline], dict[codec.PieceKey, bytes]] = defaultdict(dict)
        self._stopped = False
        self.thread = threading.Thread(target=self._work, name="wheelfix", daemon=True)
        # Under a limit on processes or memory there is no head start.
        with suppress(RuntimeError):
            self.thread.start()

    def stop(self) -> None:
        self._stopped = True

    def take(self, path: str, outline: Outline) -> dict[codec.PieceKey, bytes]:
        """Hand over the finished pieces of a library."""
        return self._pieces.pop((path, outline), {}).copy()

    def _work(self) -> None:
        deflater = codec.PieceDeflater(None)
        # Whatever is wrong with a file, the repair itself will report.
        with suppress(Exception):
            for path, outline, span, data in islice(self._uncompressed(), _MOST_PIECES):
                piece = deflater.compress(data, outline.is_constants(span))
                self._pieces[path, outline][span, codec.crc32(data)] = bytes(piece)

    def _uncompressed(self) -> Iterator[tuple[str, Outline, range, bytes]]:
        for path, image in self._guess.libraries():
            outline = outline_of(image)
            for span in outline.early_spans():
                if not self._stopped:
                    yield path, outline, span, image.read(span.start, len(span), "body")
            if self._stopped:
                return


class _Guess:
    """Follows the links of a wheel's largest modules, by the commonest rules alone."""

    def __init__(self, wheel: str, library_path: str) -> None:
        self._wheel, self._library_path = wheel, library_path
        self._seen: set[str] = set()

    def libraries(self) -> Iterator[tuple[str, Image]]:
        """Yield each library's real path, with an image that lasts until the next."""
        for module in self._modules():
            pending = deque(self._needed_by(module, origin=""))
            while pending:
                path = pending.popleft()
                with open(path, "rb", buffering=0) as file:
                    image = Image.of_descriptor(file.fileno())
                    yield os.path.realpath(path), image
                    pending += self._needed_by(image, os.path.dirname(path))

    def _modules(self) -> Iterator[Image]:
        if not os.path.isfile(self._wheel) or os.path.getsize(self._wheel) > _LARGEST_WHEEL:
            return
        with open(self._wheel, "rb", buffering=0) as file:
            reader = ZipReader(file.fileno())
            self._seen = {*system_libraries(), *(os.path.basename(entry.name) for entry in reader.entries)}
            modules = [entry for entry in reader.entries if entry.name.endswith(".so") and entry.size <= WHOLE]
            for entry in sorted(modules, key=lambda entry: -entry.size)[:_MOST_MODULES]:
                yield Image.of_bytes(reader.read(entry))

    def _needed_by(self, user: Image, origin: str) -> Iterator[str]:
        system = _SYSTEM_FOLDERS.format(machine=os.uname().machine)
        search_path = ":".join([*user.names(elf.DT_RPATH), self._library_path, *user.names(elf.DT_RUNPATH), system])
        folders = [folder for folder in search_path.replace("$ORIGIN", origin).split(":") if folder]
        for name in user.names(elf.DT_NEEDED):
            if name not in self._seen:
                self._seen.add(name)
                yield from islice(filter(os.path.isfile, (f"{folder}/{name}" for folder in folders)), 1)
