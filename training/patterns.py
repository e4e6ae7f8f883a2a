"""Plain messages, made from `patterns.txt`."""

import re
from collections.abc import Iterator
from random import Random

from training.corpus import FOLDER, Message

_CHOICE = re.compile(r"\{([^{}]*)\}")
_LIST = re.compile(r"\$[a-z]+")


def generated(chance: Random) -> Iterator[Message]:
    lists: dict[str, list[str]] = {}
    for line in (FOLDER / "patterns.txt").read_text("utf-8").splitlines():
        if line.startswith("$"):
            name, _, choices = line.partition(" = ")
            lists[name] = choices.split("|")
        elif line[:1] not in "#":
            heading, _, pattern = line.partition(": ")
            label, language, count = heading.split()
            yield from (Message(label, language, _filled(pattern, lists, chance)) for _ in range(int(count)))


def _filled(pattern: str, lists: dict[str, list[str]], chance: Random) -> str:
    # The braces end a list's name, so that `$hi{the}` is not read as `$hithe`.
    chosen = _CHOICE.sub(lambda found: "{" + chance.choice(found[1].split("|")) + "}", pattern)
    return re.sub("[{}]", "", _LIST.sub(lambda found: chance.choice(lists[found[0]]), chosen))
