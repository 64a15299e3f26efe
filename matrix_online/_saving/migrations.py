"""How a state of an older layout becomes one of today's, by whichever route it was stored.

To change a layout, raise `FORMAT` and add a row to `MIGRATIONS`. A checkpoint of flax or orbax has
no format number, so the new layout must differ from the old one in the path of some array.
"""

from collections.abc import Callable
from typing import NamedTuple

from matrix_online._core.learner import Learner
from matrix_online._saving.stored import Arrays, Stored

FORMAT = 1


class Migration(NamedTuple):
    name: str  # the saved name of the class
    last_format: int  # files up to this format need the migration
    is_old: Callable[[Arrays, Learner], bool]  # whether a checkpoint needs it
    upgrade: Callable[[Stored, Learner], Stored]  # of one state, never a stack


MIGRATIONS: tuple[Migration, ...] = ()  # the oldest first


def migrated(stored: Stored, learner: Learner) -> Stored:
    """`stored` in today's layout. `learner` is the one that it is being opened in."""
    for name, last_format, is_old, upgrade in MIGRATIONS:
        if name != stored.name:
            continue
        version = stored.format
        if is_old(stored.arrays, learner) if version is None else version <= last_format:
            stored = stored.map(upgrade, learner)
    return stored
