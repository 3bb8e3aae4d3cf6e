"""What is said of the values that a fit filled, and the levels that it pooled."""

from collections.abc import Sequence
from typing import Any

from curemix.errors import counted

_MOST_FILLED = 20


def filled(columns: Sequence[tuple[str, int, Any, bool]]) -> str:
    """``columns`` has each one's name, subjects filled, fill, and whether it has an indicator."""
    phrases = [
        f"{name} with {f'{fill:.6g}' if isinstance(fill, float) else fill} ({count:,} missing, "
        f"{'with an' if marked else 'no'} indicator)"
        for name, count, fill, marked in columns[:_MOST_FILLED]
    ]
    phrases += [f"and {len(columns) - _MOST_FILLED:,} more"] if len(columns) > _MOST_FILLED else []
    done = f"Imputed: {'; '.join(phrases)}." if phrases else "No value needed to be imputed."
    return f"{done} A gap in a new row gets the training median, or the commonest level."


def pooled(column: str, least: int, own: bool, levels: int, subjects: int) -> str:
    fate = "as the level (other)" if own else "as the average of the other levels"
    if not levels:
        return f"No level of {column} has under {least:,} subjects. A new one counts {fate}."
    return (
        f"Pooled in {column}: {counted(levels, 'rare level')} of under {least:,} subjects "
        f"({subjects:,} in all) and any new one, {fate}."
    )
