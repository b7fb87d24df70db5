"""Which image a VOC XML file, or a line of a list, is about."""

import collections
import functools
from collections.abc import Iterable
from pathlib import Path, PurePath, PureWindowsPath

from tfrecords_tools.sources.findings import Findings
from tfrecords_tools.sources.image_names import folded
from tfrecords_tools.sources.listing import is_image

# These names only say what kind of file a folder holds, so they are ignored in matching.
_ROLES = frozenset({"annotations", "jpegimages", "images", "img", "imgs", "labels", "xml", "xmls"})


class ImageIndex:
    """Finds images by name, whatever its case or form of accents."""

    def __init__(self, images: list[Path]) -> None:
        self.images = images
        self._by_stem = collections.defaultdict(list)
        for image in images:
            self._by_stem[folded(image.stem)].append(image)

    def named(self, name: str) -> list[Path]:
        """The images called `name`, which may lack its extension or have the wrong one."""
        found = self._by_stem.get(folded(name), [])
        if not found and is_image(path := Path(name)):
            found = self._by_stem.get(folded(path.stem), [])
            found = [image for image in found if folded(image.name) == folded(name)] or found
        if len(found) > 1:
            found = [image for image in found if name in (image.stem, image.name)] or found
        return found

    def listed(self, line: str) -> list[Path]:
        """The images that a list's line may mean: an id or a path, with either slash."""
        if "/" not in line and "\\" not in line:
            return self.named(line)
        path = PureWindowsPath(line)
        return _nearest(path, self.named(path.name))


class _FolderPairs:
    """Pairs folders of XML files with folders of images, so that equal names do not mix."""

    def __init__(self, xmls: Iterable[Path], images: Iterable[Path]) -> None:
        # One file stands for each folder.
        self._xmls = {xml.parts[:-1]: xml for xml in xmls}
        self._images = {image.parts[:-1]: image for image in images}
        self._allow = functools.cache(self._are_paired)

    def allow(self, xml: Path, image: Path) -> bool:
        return self._allow(self._xmls[xml.parts[:-1]], self._images[image.parts[:-1]])

    def _are_paired(self, xml: Path, image: Path) -> bool:
        return (
            _folders(xml) == _folders(image)
            or xml in _nearest(image, list(self._xmls.values()))
            or _nearest(xml, list(self._images.values())) == [image]
        )


def match(filenames: dict[Path, str], index: ImageIndex, findings: Findings) -> dict[Path, Path]:
    """Each image's XML file, given the `<filename>` in each XML file.

    The XML's own stem counts first, then the likeness of the folders, and `<filename>` last.
    """
    pairs = _FolderPairs(filenames, index.images)
    claims = collections.defaultdict(list)
    for xml, filename in filenames.items():
        found = index.named(xml.stem)
        by_stem = bool(found)
        found = _nearest(xml, found or index.listed(filename))
        found = [image for image in found if pairs.allow(xml, image)]
        if len(found) > 1:
            named = index.listed(filename)
            found = [image for image in found if image in named] or found
        if len(found) > 1:
            names = " and ".join(map(str, found[:3]))
            findings.problem(xml, f"it fits {names}. Put the right name in its <filename>.")
        elif found:
            claims[found[0]].append((by_stem, xml))
        else:
            findings.repair("XML without an image left out", xml)
    matches = {}
    for image, rivals in claims.items():
        best = _nearest(image, [xml for by_stem, xml in rivals if by_stem])
        if not best:
            best = [xml for _, xml in rivals]
            findings.repair("image found by <filename>", best[0])
        if len(best) > 1:
            findings.problem(image, f"{best[0]} and {best[1]} both describe it. Keep one.")
        matches[image] = best[0]
        for _, xml in rivals:
            if xml not in best:
                findings.repair("XML without an image left out", xml)
    return matches


def _nearest(path: PurePath, candidates: list[Path]) -> list[Path]:
    """The candidates whose folders are most like those of `path`, from either end."""
    if len(candidates) < 2:
        return candidates
    own = _folders(path)

    def likeness(candidate: Path) -> tuple[bool, int, int]:
        other = _folders(candidate)
        shared = _shared(own, other) + _shared(own[::-1], other[::-1])
        return own == other, shared, -len(other)

    scores = [likeness(candidate) for candidate in candidates]
    best = max(scores)
    return [candidate for candidate, score in zip(candidates, scores, strict=True) if score == best]


def _shared(first: list[str], second: list[str]) -> int:
    """How many leading parts are the same."""
    same = [a == b for a, b in zip(first, second, strict=False)]
    return [*same, False].index(False)


def _folders(path: PurePath) -> list[str]:
    return [part for part in path.parts[:-1] if part.lower() not in _ROLES]
