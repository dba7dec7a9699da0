"""What the viewer's tests read off the page."""

import base64
import io

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

LENGTH, DOOR = 200, 137
# Text on a canvas cannot be read back, so each canvas notes what was written since it was cleared.
NOTE_LABELS = """
for (const name of ["fillText", "clearRect"]) {
    const real = CanvasRenderingContext2D.prototype[name];
    CanvasRenderingContext2D.prototype[name] = function (text, ...rest) {
        if (name === "clearRect") this.canvas.labels = {right: [], center: []};
        else this.canvas.labels?.[this.textAlign]?.push(text);
        return real.call(this, text, ...rest);
    };
}"""
# The number that a picture shows in binary, as eight bars, and whether they are red or grey.
_SHOWN = """(canvas) => {
    const context = new OffscreenCanvas(80, 8).getContext("2d");
    context.drawImage(canvas, 0, 0, 80, 8);
    const bars = [...Array(8).keys()].map((n) => context.getImageData(10 * n + 5, 4, 1, 1).data);
    const number = bars.reduce((sum, [red]) => 2 * sum + (red > 127), 0);
    return [number, bars.some(([red, green]) => red > green + 127) ? "red" : "grey"];
}"""


def eventually(page, read, expected):
    for _ in range(600):
        if (found := read()) == expected:
            return
        page.wait_for_timeout(50)
    pytest.fail(f"Found {found}, expected {expected}")


def expect_bars(page, canvas, number, color="grey"):
    expect(canvas).to_be_visible()
    eventually(page, lambda: canvas.evaluate(_SHOWN), [number, color])


def expect_frame(page, step, color="grey"):
    expect(page.locator("#step")).to_have_text(f"{step:,}")
    expect_bars(page, page.locator("#screen canvas"), step % 256, color)


def pixels(canvas, *, opaque=False):
    """A canvas as `[height, width, 3]`. With `opaque`, what is mostly transparent is black."""
    expect(canvas).to_be_visible()
    png = base64.b64decode(canvas.evaluate("(canvas) => canvas.toDataURL()").partition(",")[2])
    image = np.array(Image.open(io.BytesIO(png)), int)
    return image[..., :3] * (image[..., 3:] > 127 if opaque else 1)


def y_labels(page, chart):
    canvas = page.locator(f"{chart} canvas").first
    eventually(page, lambda: canvas.evaluate("(canvas) => canvas.labels?.right.length > 0"), True)
    return canvas.evaluate("(canvas) => canvas.labels.right")


def x_labels(page, chart):
    y_labels(page, chart)
    labels = page.locator(f"{chart} canvas").evaluate("(canvas) => canvas.labels.center")
    return [label for label in labels if label[0].isdigit()]


def ids(page):
    return page.locator("#episodes td:first-child")


def skip_to_poll(page):
    """Cut short the wait for the next poll. The page's clock must be installed."""
    page.clock.fast_forward(2000)


def drag(page, area, start, stop):
    """Drag between two points, given as fractions of the area's width and height."""
    area.scroll_into_view_if_needed()
    box = area.bounding_box()
    for (across, down), button in ((start, page.mouse.down), (stop, page.mouse.up)):
        page.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"])
        button()


def cells(page, rows):
    read = "(rows) => rows.map((row) => [...row.cells].map((cell) => cell.textContent))"
    return page.locator(f"{rows} tr").evaluate_all(read)


def totals(page):
    read = "(all) => all.map((each) => [...each.children].map((part) => part.textContent))"
    return dict(page.locator("#totals div").evaluate_all(read))


def tip_at(page, chart, across, down=0.5):
    """What a chart says with the pointer at these fractions of its steps and of its height."""
    area = page.locator(f"{chart} .u-over")
    box = area.bounding_box()
    area.hover(position={"x": box["width"] * across / 1.01, "y": box["height"] * down})
    return area.locator(".tip")
