"""Draws the CPU's tables of docs/performance.md that have a ratio, as docs/performance.svg."""

import re
from pathlib import Path

from matplotlib import pyplot, ticker

DOCS = Path(__file__).parent.parent / "docs"


def ratios_by_heading(page: str) -> dict[str, list[float]]:
    kernels = page.partition("\n## Kernels\n")[2].partition("\n## ")[0]
    found = {}
    for section in re.split(r"^### ", kernels, flags=re.MULTILINE)[1:]:
        heading, *lines = section.splitlines()
        rows = [line.strip("| ").split(" | ") for line in lines if line.startswith("| ")]
        if rows and "Ratio" in rows[0]:
            found[heading] = [float(row[rows[0].index("Ratio")]) for row in rows[1:]]
    return found


def main() -> None:
    suites = ratios_by_heading((DOCS / "performance.md").read_text())
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "0"})
    figure, axes = pyplot.subplots(figsize=(7.5, 1 + 0.4 * len(suites)), layout="constrained")
    axes.axvline(1, color="black", linewidth=1)
    for heading, ratios in reversed(suites.items()):
        colours = ["tab:blue" if ratio >= 1 else "tab:red" for ratio in ratios]
        axes.scatter(ratios, [heading] * len(ratios), c=colours, alpha=0.6, linewidths=0)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_locator(ticker.FixedLocator([0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 8, 12]))
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_xlabel("Tilewright's speed over its peer's. Each dot is a case.")
    axes.margins(y=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "performance.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
