"""A font that can show a given text."""

from functools import cache, lru_cache

from PIL import ImageFont

# What Linux, macOS and Windows commonly have: faces for European scripts first, then those with wider coverage.
SYSTEM_FONTS = (
    "DejaVuSans.ttf",
    "Arial.ttf",
    "arial.ttf",
    "NotoSans-Regular.ttf",
    "NotoSansCJK-Regular.ttc",
    "wqy-microhei.ttc",
    "DroidSansFallbackFull.ttf",
    "Arial Unicode.ttf",
    "msyh.ttc",
    "malgun.ttf",
    "Nirmala.ttf",
)
UNASSIGNED = "\U0010ffff"  # draws a font's sign for a missing glyph

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont


def font_for(text: str, size: int) -> Font:
    """The first installed font with the most of the text's glyphs, else Pillow's own."""
    best = max(_installed(), key=lambda path: sum(_has_glyph(path, letter) for letter in text), default=None)
    return _load(best, size)


@cache
def _installed() -> list[str]:
    paths = []
    for name in SYSTEM_FONTS:
        try:
            paths.append(str(ImageFont.truetype(name).path))
        except OSError:
            continue
    return paths


@lru_cache(maxsize=64)
def _load(path: str | None, size: int) -> Font:
    return ImageFont.truetype(path, size) if path else ImageFont.load_default(size)


@cache
def _has_glyph(path: str, letter: str) -> bool:
    font = _load(path, 16)
    return bytes(font.getmask(letter)) != bytes(font.getmask(UNASSIGNED))
