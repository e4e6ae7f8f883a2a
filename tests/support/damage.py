"""What a failing disk does to a stopped broker's files. `topic` is a pattern for a topic's full name."""

import os


def segments(data, topic):
    """Each partition's files that hold records, oldest first."""
    found = [sorted(folder.glob("*.log")) for folder in sorted(data.glob(f"{topic}-[0-9]*"))]
    return [held for files in found if (held := [path for path in files if path.stat().st_size])]


def cut(data, topic, *, share=0.0, size=0):
    """Takes that share of each file, and that many bytes, off its end."""
    files = [path for partition in segments(data, topic) for path in partition]
    assert files, f"no records in {topic}"
    for path in files:
        os.truncate(path, max(0, int(path.stat().st_size * (1 - share)) - size))


def delete_last_segment(data, topic):
    partitions = segments(data, topic)
    assert partitions, f"no records in {topic}"
    for *_, last in partitions:
        for path in last.parent.glob(f"{last.stem}.*"):
            path.unlink()
