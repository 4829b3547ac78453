"""Thresholds under which a few small writes seal, merge and purge segments."""

from unittest.mock import patch

from s3store.journal import compaction


def eager_compaction(inline_weight=400):
    return patch.multiple(
        compaction,
        INLINE_WEIGHT=inline_weight,
        SEGMENT_WEIGHT=8 * inline_weight,
        TIERS=(
            (2 * inline_weight, 3 * inline_weight, 3),
            (5 * inline_weight, 8 * inline_weight, 4),
        ),
        TAIL_ROWS=2,
        TAIL_WEIGHT=inline_weight,
        DEAD_WEIGHT=2 * inline_weight,
    )
