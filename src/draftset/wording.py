"""Numbers and lengths of time, as every message writes them."""


def counted(number: int, noun: str) -> str:
    """1 reply, 2,000 replies."""
    plural = f"{noun[:-1]}ies" if noun.endswith("y") else f"{noun}s"
    return f"{number:,} {noun if number == 1 else plural}"


def in_short(tokens: float) -> str:
    """950, 20.4k, 1.5B: rounded down to three digits, as a recipe takes it."""
    whole = max(1, int(tokens))
    whole -= whole % 10 ** max(0, len(str(whole)) - 3)
    power = min(3, (len(str(whole)) - 1) // 3)
    return f"{whole / 1000**power:g}{('', 'k', 'M', 'B')[power]}"


def duration(seconds: float) -> str:
    """44 s, 3 min 20 s, 61 h 5 min."""
    minutes, rest = divmod(max(1, round(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours:,} h {minutes} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def capitalised(text: str) -> str:
    """To begin a sentence. The rest keeps its case."""
    return text[:1].upper() + text[1:]
