"""The scale bar of a static map."""

import numpy as np
from matplotlib.axes import Axes
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from sharpfit.columns.coordinates import METERS_PER_DEGREE

# Over more latitude than this, no single scale is right.
_MAX_SCALED_DEGREES = 30
_MAX_WIDTH_FRACTION = 0.3


def _find_unit_length(crs: str | None) -> float | None:
    """Return the metres in one unit of a planar `crs`, or None if that is unknown."""
    if crs is None:
        return None
    try:
        from sharpfit.geo.crs import parse_crs
    except ModuleNotFoundError:
        return None
    parsed = parse_crs(crs)
    return (
        parsed.axis_info[0].unit_conversion_factor if parsed and not parsed.is_geographic else None
    )


def add_scale_bar(ax: Axes, is_geographic: bool, crs: str | None) -> None:
    """Draw a bar of a round length, in the axis's own unit if the planar `crs` is unknown."""
    left, right, bottom, top = ax.axis()
    if not is_geographic:
        unit_length = _find_unit_length(crs)
    elif top - bottom > _MAX_SCALED_DEGREES:
        return
    else:
        unit_length = METERS_PER_DEGREE * np.cos(np.radians((bottom + top) / 2))
    limit = _MAX_WIDTH_FRACTION * (right - left) * (unit_length or 1)
    power = 10.0 ** np.floor(np.log10(limit))
    length = max(step * power for step in (1, 2, 5) if step * power <= limit * (1 + 1e-9))
    label = f"{length:,.10g}"
    if unit_length is not None:
        label = f"{length / 1000:,.10g} km" if length >= 1000 else f"{label} m"
    bar = AnchoredSizeBar(
        ax.transData,
        length / (unit_length or 1),
        label,
        "lower right",
        pad=0.3,
        borderpad=0.3,
        sep=3,
        label_top=True,
        fontproperties={"size": "small"},
    )
    bar.patch.set(alpha=0.75, linewidth=0)
    ax.add_artist(bar)
