"""Read the text of a command's ``report.html``."""

import html
import re


def extract_text(files):
    """Return the visible text outside figures, with single spaces."""
    page = re.sub(r"<(style|svg)\b.*?</\1>", "", files["report.html"].decode(), flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())


def extract_methods(files):
    return html.unescape(re.search(r'id="methods">(.*?)</p>', files["report.html"].decode())[1])
