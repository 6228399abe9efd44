"""Layout tests of the report pages, in headless Chromium and Firefox."""

import pytest

from ray_micro.report.components.svg import escape_unprintable
from ray_micro.report.outputs import build_comparison_files, build_training_files
from tests.browsers import launch_chromium, launch_firefox

A4_CONTENT_WIDTH = 688  # pixels
FIND_LAYOUT_ERRORS = """() => {
  const errors = [];
  for (const svg of document.querySelectorAll("svg")) {
    if (!svg.getClientRects().length) continue;
    const frame = svg.getBoundingClientRect();
    const texts = [...svg.querySelectorAll("text")].filter(text => text.textContent);
    const boxes = texts.map(text => {  // Firefox pads the element's box, so measure its content.
      const range = new Range();
      range.selectNodeContents(text);
      return range.getBoundingClientRect();
    });
    boxes.forEach((a, i) => {
      if (a.left < frame.left - 1 || a.right > frame.right + 1 || a.top < frame.top - 1
          || a.bottom > frame.bottom + 1) errors.push(["clipped", texts[i].textContent]);
      boxes.slice(0, i).forEach((b, j) => {
        if (Math.min(a.right, b.right) - Math.max(a.left, b.left) > 0.5
            && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 2)
          errors.push(["overlap", texts[i].textContent, texts[j].textContent]);
      });
    });
  }
  for (const box of document.querySelectorAll("html, .scroll"))
    if (box.scrollWidth > box.clientWidth) errors.push(["overflow", box.innerText.slice(0, 40)]);
  return errors;
}"""
GET_SVG_FONT_SIZES = """() => [...document.querySelectorAll("svg")]
  .filter(svg => svg.clientWidth)
  .map(svg => svg.getAttribute("font-size") * svg.clientWidth / svg.getAttribute("width"))"""
GET_TEXT_IN_VIEWPORT = """texts => texts.filter(text => {
  const box = text.getBoundingClientRect();
  return box.width && box.right <= innerWidth;
}).map(text => text.textContent)"""


@pytest.fixture(scope="module")
def page():
    with launch_chromium() as browser:
        yield browser.new_page(offline=True)


def show_page(page, html, width):
    page.set_viewport_size({"width": width, "height": 900})
    page.set_content(html.decode().replace("<details", "<details open"))


def find_layout_errors(page, html):
    """Check `html` on a screen and, by enabling its print rules there, on paper."""
    errors = []
    print_html = html.replace(b"@media screen", b"@media not all").replace(
        b"@media print", b"@media all"
    )
    for version, width in ((print_html, A4_CONTENT_WIDTH), (html, 1280)):
        show_page(page, version, width)
        errors += page.evaluate(FIND_LAYOUT_ERRORS)
    return errors


@pytest.mark.parametrize("font", [b"Arial", b"DejaVu Sans"])  # the second is Linux's fallback
def test_training_page_has_no_overlapping_or_clipped_text(page, any_run, font):
    html = build_training_files(any_run)["report.html"].replace(b"Arial, Helvetica", font)
    assert find_layout_errors(page, html) == []


def test_comparison_page_has_no_overlapping_or_clipped_text(page, comparison):
    assert find_layout_errors(page, build_comparison_files(comparison)["report.html"]) == []


def test_mobile_layout_has_no_overflow_or_font_below_8_pixels(page, any_run):
    show_page(page, build_training_files(any_run)["report.html"], 390)
    assert page.evaluate(FIND_LAYOUT_ERRORS) == []
    assert min(page.evaluate(GET_SVG_FONT_SIZES)) >= 8


def test_layout_has_no_errors_in_firefox(full_run, many_class_run, comparison):
    reports = [
        *map(build_training_files, (full_run, many_class_run)),
        build_comparison_files(comparison),
    ]
    with launch_firefox() as page:
        for files in reports:
            assert find_layout_errors(page, files["report.html"]) == []
            show_page(page, files["report.html"], 390)
            assert page.evaluate(FIND_LAYOUT_ERRORS) == []
            assert min(page.evaluate(GET_SVG_FONT_SIZES)) >= 8


def test_mobile_forest_plot_shows_names_with_values(page, comparison):
    show_page(page, build_comparison_files(comparison)["report.html"], 390)
    texts = page.locator("#ranking text").evaluate_all(GET_TEXT_IN_VIEWPORT)
    for assessment in comparison.assessments:
        estimate = comparison.study.task.get_primary_estimate(assessment.evaluation)
        value_text = texts[texts.index(assessment.evaluation.method) + 1]
        assert value_text.startswith(f"{estimate.value:.1%} (")


def test_mobile_confusion_matrix_shows_every_class_and_count(page, many_class_run):
    show_page(page, build_training_files(many_class_run)["report.html"], 390)
    texts = page.locator("#confusion text").evaluate_all(GET_TEXT_IN_VIEWPORT)
    assert len({text for text in texts if text.startswith("True class")}) == 32
    assert "not shown" not in page.inner_text("#confusion figcaption")
    assert sum(int(text) for text in texts if text.isdigit()) == len(many_class_run.study.y)


def test_page_escapes_names_and_has_no_external_resources(page, full_run, injection_names):
    show_page(page, build_training_files(full_run)["report.html"], 1280)
    text = page.inner_text("body")
    assert page.locator("script, link, [src], [href]").count() == 0
    for name in injection_names:
        assert escape_unprintable(name) in text
    assert {"$x$", "=1+1"} <= set(page.locator("#heatmap text").all_text_contents())
    assert text.count("not a medical device") == text.count("equal class priors") == 1
    assert page.locator("figure").count() == 11
