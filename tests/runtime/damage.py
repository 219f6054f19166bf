"""Ways to damage a file, each drawn from a seeded generator."""

import json

import onnx

_ABSURD = [
    *(None, True, "", "all", "\ud800\n", "x" * 5_000, [], {}, [[]], [1, 2], [2, 1], [None, None]),
    *(
        0,
        -1,
        1,
        0.5,
        2**63 - 1,
        2**63,
        10**400,
        1e30,
        1e-30,
        1e308,
        5e-324,
        float("inf"),
        float("nan"),
    ),
    *([0], [-3], ["2"], [10**400], [1, 2**63 - 1], [1, 10**400], {"a": {"b": [1]}}),
]
_DEEP = "[" * 5_000 + "]" * 5_000


def flip(content, draw):
    changed = bytearray(content)
    for _ in range(draw.choice((1, 2, 20))):
        changed[draw.randrange(len(changed))] ^= 1 << draw.randrange(8)
    return bytes(changed)


def cut(content, draw):
    """Lose a stretch, or have zeros in its place."""
    start = draw.choice((0, draw.randrange(len(content))))
    end = draw.choice((len(content), draw.randint(start, len(content))))
    return content[:start] + draw.choice((b"", bytes(end - start))) + content[end:]


def swap_lines(content, draw):
    lines = content.split(b"\n")
    for _ in range(3):
        first, second = (draw.randrange(len(lines)) for _ in range(2))
        lines[first], lines[second] = lines[second], lines[draw.choice((first, second))]
    return b"\n".join(lines)


def edit_json(content, draw):
    """Drop one value, at any depth, or put an absurd one in its place."""
    holder = top = [json.loads(content)]
    key = 0
    while (inner := holder[key]) and isinstance(inner, dict | list) and draw.random() < 0.9:
        holder, key = (
            inner,
            draw.choice(list(inner if isinstance(inner, dict) else range(len(inner)))),
        )
    if holder is not top and draw.random() < 0.1:
        del holder[key]
    else:
        holder[key] = draw.choice([*_ABSURD, "DEEP"])
    return json.dumps(top[0]).replace('"DEEP"', _DEEP).encode()


def edit_lines(content, draw):
    lines = content.splitlines()
    for number in draw.sample(range(len(lines)), draw.choice((1, 10))):
        lines[number] = edit_json(lines[number], draw)
    return b"\n".join(lines)


def edit_metadata(content, draw):
    model = onnx.load_from_string(content)
    entries = {entry.key: entry for entry in model.metadata_props}
    # These two decide most, and so are drawn most.
    entry = entries[draw.choice([*entries, *["insitu_tune.ranges", "insitu_tune.machine"] * 5])]
    entry.value = edit_json(entry.value, draw)
    return model.SerializeToString()
