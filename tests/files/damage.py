"""What disks, transfers and editors do to files."""


def damaged(content, chance):
    """Damage one place, more often near the start, where the headers are."""
    at = int(len(content) * chance.random() ** 2)
    length = chance.choice([1, 1, 4, 50])
    before, hit, after = content[:at], content[at : at + length], content[at + length :]
    return chance.choice(
        [
            before,
            before + after,
            before + hit + hit + after,
            before + bytes(len(hit)) + after,
            before + chance.randbytes(len(hit)) + after,
            before + bytes(chance.choices(b'0123456789-.,;"e \n()[]#', k=len(hit))) + after,
            before + bytes([hit[0] ^ 1 << chance.randrange(8)]) + hit[1:] + after,
        ]
    )
