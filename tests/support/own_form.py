"""The folder that docs/own-form.md describes, made from its own examples."""

import re
from pathlib import Path

from tests.support.starter import starter

PAGE = (Path(__file__).parents[2] / "docs/own-form.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def own_form(folder, *edits):
    """Gives the path of waybill.toml."""
    changes, rule = blocks("toml")
    path = starter(folder, add=rule)
    text = path.read_text().replace("{ category =", '{ "What is this about?" =')
    for section in changes.split("\n\n"):
        heading, lines = section.strip().split("\n", 1)
        key = lines.split()[0]
        text = re.sub(rf"({re.escape(heading)}\n(?:.+\n)*?){key} = .*", rf"\g<1>{lines}", text, count=1)
    path.write_text(text)
    (folder / "site.html").write_text(*blocks("html"))
    (folder / "buildings.csv").write_text(*blocks("csv"))
    return starter(folder, *edits)
