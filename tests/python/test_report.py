"""The page about a kernel, and what notebooks show."""

import re
from html.parser import HTMLParser

import numpy as np
import pytest

import tilewright as tw
from tilewright import te

HOSTILE = "</pre><script>alert('x')</script>&amp;"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        assert not {"src", "href"} & dict(attributes).keys()
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def func():
    a, k = te.placeholder((64, 64), "float32", HOSTILE), te.reduce_axis((0, 64), "k")
    return te.create_prim_func([a, te.compute((64, 64), lambda i, j: te.sum(a[i, k] * a[k, j], k))])


def test_a_report_is_one_page_in_which_names_stay_text(func, tmp_path):
    kernel = tw.tune(func, trials=6, progress=False)
    kernel.report(tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text()
    page = Page(html)
    assert "script" not in page.tags and page.tags.count("svg") == 2
    assert page.tags.count("circle") == sum(not it.failure for it in kernel.summary.history) + 2
    for text in (HOSTILE, kernel.trace, kernel.script(), kernel.source(), "Rejected candidates"):
        assert text in page.text
    assert not re.search(r"\b(nan|inf)\b", "".join(re.findall("<svg.*?</svg>", html)))
    with pytest.raises(tw.RunError, match="cannot write .*missing"):
        kernel.report(tmp_path / "missing" / "report.html")


def test_a_kernel_that_cannot_be_timed_still_has_a_report(tmp_path):
    kernel = tw.compile(
        tw.script.from_source("""
@T.prim_func
def main(A: T.Buffer((8,), "float32")):
    assert A[0] > 5, "too small"
    A[1] = A[0]
""")
    )
    kernel.report(tmp_path / "a.html")
    assert re.search("Not measured.*too small", Page((tmp_path / "a.html").read_text()).text, re.S)
    kernel.report(tmp_path / "b.html", inputs={"A": np.full(8, 6, "float32")})
    assert "for one call" in (tmp_path / "b.html").read_text()


def test_notebooks(func):
    schedule, kernel = tw.Schedule(func), tw.compile(func)
    shown = {func: func.script(), schedule: schedule.mod.script(), kernel: kernel.script()}
    for thing, text in shown.items():
        page = Page(thing._repr_html_())
        assert text in page.text and "span" in page.tags and "script" not in page.tags
