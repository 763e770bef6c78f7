"""One picture of photos beside their triggers."""

from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageOps

CELL, GAP, CAPTION, PAIRS_A_ROW = 300, 12, 26, 2


def contact_sheet(pairs: Sequence[tuple[Image.Image, Image.Image, str]]) -> Image.Image:
    """Each pair is a photo, its trigger and a caption for the trigger."""
    rows = -(-len(pairs) // PAIRS_A_ROW)
    sheet = Image.new("RGB", (GAP + 2 * PAIRS_A_ROW * (CELL + GAP), GAP + rows * (CELL + CAPTION + GAP)), "white")
    cells = [cell for photo, trigger, caption in pairs for cell in ((photo, "photo"), (trigger, caption))]
    for number, (image, caption) in enumerate(cells):
        row, column = divmod(number, 2 * PAIRS_A_ROW)
        left, top = GAP + column * (CELL + GAP), GAP + row * (CELL + CAPTION + GAP)
        sheet.paste(ImageOps.pad(image, (CELL, CELL), color="white", centering=(0.5, 1)), (left, top))
        ImageDraw.Draw(sheet).text((left, top + CELL + 4), caption, fill="black", font_size=15)
    return sheet
