"""Writes a model's map as one self-contained web page, with Bokeh."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import shapely
import xyzservices
from bokeh import models
from bokeh.embed import file_html
from bokeh.layouts import column
from bokeh.palettes import Magma256, RdBu11, Viridis256, interp_palette
from bokeh.plotting import figure
from bokeh.resources import INLINE

from sharpfit._core.atomic import write_atomically
from sharpfit.columns.coordinates import METERS_PER_DEGREE, WGS84
from sharpfit.geo.contours import trace_contours
from sharpfit.geo.crs import parse_crs, transform_points
from sharpfit.geo.grid import Bands, Grid
from sharpfit.geo.map_model import MapModel
from sharpfit.geo.regions import tile_regions
from sharpfit.regression import SharpRegressor

_IMAGE_CELLS = 500
_MAX_VERTICES = 100_000
_MAX_REGIONS = 20_000
_MERCATOR_RADIUS = 6_378_137.0
_MERCATOR_LATITUDE = 85.05
# Over more latitude than this, no single scale bar is right.
_MAX_SCALED_DEGREES = 20
_COLOR_QUANTILES = (0.005, 0.995)
_RISK_PALETTE = interp_palette(RdBu11, 255)
_REGION_FIGURES = ("value", "standard_error", "size")
# The browser enforces that the page loads nothing but the tiles of a basemap.
_TEMPLATE = """
{% block preamble %}
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline';
  script-src 'unsafe-inline' 'unsafe-eval' blob:; img-src data: blob: {{ tile_origin | e }}">
<link rel="icon" href="data:,">
{% endblock %}
"""
_FORMAT_NUMBER = """Number.isNaN({0}) ? "unknown" : {0}.toLocaleString("en", {{
  maximumSignificantDigits: Number.isInteger({0}) ? 12 : 5,
  notation: {0} && Math.abs({0}) < 1e-4 ? "scientific" : "standard",
}})"""
_SWITCH_LAYERS = """
layers.forEach((parts, index) => parts.forEach(part => part.visible = index == cb_obj.active))
"""


def write_web_map(
    model: Any,
    path: str | os.PathLike[str],
    *,
    title: str | None = None,
    boundary: Any = None,
    at: Mapping[Any, Any] | None = None,
    basemap: str | None = None,
) -> None:
    """Write an interactive map as one HTML file, which holds no training row.

    A regressor has layers for its value, regions and uncertainty, a density or a relative risk has
    contours, and a classifier has each class's probability.

    Parameters
    ----------
    model : fitted estimator
    path : path-like
        The file, which is replaced whole or not at all.
    title : str, optional
        The heading, such as the name of the target.
    boundary, at : optional
        As in `write_raster`.
    basemap : str, optional
        The name of a tile provider of xyzservices, such as "OpenStreetMap.Mapnik", or a URL with
        {x}, {y} and {z}. Without one, the page contacts no server.

    Examples
    --------
    >>> from sharpfit import StandardKDE
    >>> model = StandardKDE(0.5).fit(np.random.default_rng(0).normal(size=(50, 2)))
    >>> write_web_map(model, "density.html", title="Nests")
    """
    view = MapModel(model, at=at)
    tiles = None if basemap is None else _make_tile_source(basemap)
    footprint = view.build_footprint(boundary, for_grid=True)
    projection = _Projection(view, footprint, tiles is not None)
    outline = projection.project_geometries(footprint)
    grid = Grid.from_bounds(outline.bounds, _IMAGE_CELLS)
    bands = Bands(view)
    row, cell = np.nonzero(grid.mark_inside(outline))
    x, y = grid.get_centers()
    images = np.full((len(bands.names), grid.height, grid.width), np.nan, np.float32)
    images[:, row, cell] = bands.evaluate_points(*projection.unproject_points(x[cell], y[row]))

    quantity = "prediction" if view.is_classifier else bands.names[0]
    title = title or quantity.replace("_", " ").capitalize()
    constants = ", ".join(f"{name} = {value}" for name, value in view.describe_constants().items())
    plot = _create_plot(f"{title}, at {constants}" if constants else title, projection)
    if tiles:
        plot.add_tile(tiles)
    opacity = 0.7 if tiles else 1.0
    layers = _add_layers(plot, view, footprint, projection, grid, images, opacity)
    for parts in list(layers.values())[1:]:
        for part in parts:
            part.visible = False
    buttons = models.RadioButtonGroup(labels=list(layers), active=0, name="layers")
    switch = models.CustomJS(args={"layers": list(layers.values())}, code=_SWITCH_LAYERS)
    buttons.js_on_change("active", switch)
    origin = "{}://{}".format(*urlsplit(tiles.url)[:2]) if tiles else ""
    page = file_html(
        column(buttons, plot, sizing_mode="stretch_both"),
        INLINE,
        title,
        template=_TEMPLATE,
        template_variables={"tile_origin": origin},
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")


class _Projection:
    """The page's coordinates: Web Mercator over a basemap, and otherwise the model's, in metres."""

    def __init__(self, view: MapModel, footprint: Any, is_mercator: bool) -> None:
        self._view = view
        self.is_mercator = is_mercator
        _, south, _, north = footprint.bounds
        self._scale = np.ones(2)
        #: Whether one scale bar in metres is right.
        self.has_scale = view.crs is not None and not is_mercator
        if view.is_geographic:
            self.has_scale &= north - south < _MAX_SCALED_DEGREES
            self._scale = METERS_PER_DEGREE * np.cos(np.radians([(north + south) / 2, 0]))
        elif view.crs is not None:
            self._scale *= view.crs.axis_info[0].unit_conversion_factor
        if is_mercator and (view.crs is None or view.crs.is_engineering):
            raise ValueError("A basemap needs the model's CRS. Declare it with --crs or set_crs.")
        self._degrees = view.crs if view.is_geographic else parse_crs(WGS84)

    def project_geometries(self, geometries: Any) -> Any:
        return shapely.transform(geometries, self._project_points)

    def _project_points(self, points: np.ndarray) -> np.ndarray:
        if not self.is_mercator:
            return points * self._scale
        x, y = transform_points(points[:, 0], points[:, 1], self._view.crs, self._degrees)
        latitude = np.radians(np.clip(y, -_MERCATOR_LATITUDE, _MERCATOR_LATITUDE))
        return _MERCATOR_RADIUS * np.column_stack([np.radians(x), np.arcsinh(np.tan(latitude))])

    def unproject_points(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not self.is_mercator:
            return x / self._scale[0], y / self._scale[1]
        longitude = np.degrees(x / _MERCATOR_RADIUS)
        latitude = np.degrees(np.arctan(np.sinh(y / _MERCATOR_RADIUS)))
        return transform_points(longitude, latitude, self._degrees, self._view.crs)


def _add_layers(
    plot: figure,
    view: MapModel,
    footprint: Any,
    projection: _Projection,
    grid: Grid,
    images: np.ndarray,
    opacity: float,
) -> dict[str, list[Any]]:
    """Draw every layer, and return the parts of each by its label."""
    add_image = partial(_add_image, plot, grid, opacity=opacity)
    if view.is_classifier:
        pairs = zip(view.estimator.classes_, images, strict=True)
        return {str(label): add_image(image, "probability", Viridis256) for label, image in pairs}
    if is_nested := view.is_density or view.is_risk:
        table = trace_contours(view, footprint, _IMAGE_CELLS // 2)
        polygons = table.pop("geometry").to_numpy()
    else:
        if (count := view.estimator.n_regions_) > _MAX_REGIONS:
            raise ValueError(f"A web map shows at most {_MAX_REGIONS:,} regions; got {count:,}.")
        polygons = tile_regions(view, footprint)
        table = view.estimator.regions_.filter(_REGION_FIGURES).reset_index()
        if isinstance(model := view.estimator, SharpRegressor):
            scale = "log_odds" if model.family == "binomial" else "log"
            if model.family != "gaussian" or model.link == "log":
                table = table.rename(columns={"standard_error": f"standard_error_of_{scale}"})
    polygons = projection.project_geometries(polygons)
    layers = {"Value": add_image(images[0], Bands(view).names[0], Viridis256)}
    if len(polygons):
        name = "Contours" if is_nested else "Regions"
        layers[name] = _add_polygons(plot, grid, polygons, table, is_nested, opacity)
    if len(images) > 1:
        layers["Uncertainty"] = add_image(images[1], "standard deviation", Magma256[::-1])
    return layers


def _make_tile_source(basemap: str) -> models.WMTSTileSource:
    if urlsplit(basemap).scheme in ("http", "https") and "{z}" in basemap:
        return models.WMTSTileSource(url=basemap)
    try:
        provider = xyzservices.providers.query_name(basemap)
        url = provider.build_url()
    except ValueError:
        raise ValueError(
            "basemap must be a tile provider that needs no key, such as OpenStreetMap.Mapnik, or a "
            f"URL with {{x}}, {{y}} and {{z}}; got {basemap!r}."
        ) from None
    return models.WMTSTileSource(url=url, attribution=provider.html_attribution)


def _create_plot(title: str, projection: _Projection) -> figure:
    plot = figure(
        # Bokeh would read a string such as $$x$$ as TeX.
        title=models.Title(text=models.PlainText(title), text_font_size="16px"),
        tools="pan,wheel_zoom,zoom_in,zoom_out,reset,save",
        active_scroll="wheel_zoom",
        match_aspect=True,
        sizing_mode="stretch_both",
        name="map",
    )
    plot.toolbar.logo = None
    plot.axis.visible = False
    plot.grid.visible = False
    if projection.has_scale:
        scale_bar = models.ScaleBar(
            range=plot.x_range,
            unit="m",
            location="bottom_left",
            bar_length=0.12,
            background_fill_alpha=0.6,
            border_line_color=None,
        )
        plot.add_layout(scale_bar)
    return plot


def _add_color_bar(plot: figure, values: np.ndarray, title: str, palette: Any) -> models.ColorBar:
    known = values[np.isfinite(values)]
    low, high = np.quantile(known, _COLOR_QUANTILES).tolist() if len(known) else (0, 1)
    padding = (abs(low) / 100 or 1) * (low == high)
    mapper: Any = models.LinearColorMapper(palette=palette, low=low - padding, high=high + padding)
    options: dict[str, Any] = {}
    if title == "relative_risk":  # a diverging scale, on which 1 is white
        limit = float(np.exp(np.abs(np.log(known)).max(initial=np.log(2))))
        mapper = models.LogColorMapper(palette=_RISK_PALETTE, low=1 / limit, high=limit)
        options["ticker"] = models.FixedTicker(ticks=(2.0 ** np.arange(-10, 11)).tolist())
    mapper.nan_color = "#00000000"
    formatter = models.CustomJSTickFormatter(code=f"return {_FORMAT_NUMBER.format('tick')}")
    color_bar = models.ColorBar(
        color_mapper=mapper, title=title.replace("_", " "), formatter=formatter, **options
    )
    plot.add_layout(color_bar, "right")
    return color_bar


def _add_image(
    plot: figure, grid: Grid, image: np.ndarray, name: str, palette: Any, opacity: float
) -> list[Any]:
    color_bar = _add_color_bar(plot, image, name, palette)
    renderer = plot.image(
        image=[image[::-1].copy()],
        x=grid.west,
        y=grid.north - grid.height * grid.cell_size,
        dw=grid.width * grid.cell_size,
        dh=grid.height * grid.cell_size,
        color_mapper=color_bar.color_mapper,
        global_alpha=opacity,
        level="underlay",
    )
    return [renderer, color_bar]


def _add_polygons(
    plot: figure,
    grid: Grid,
    polygons: np.ndarray,
    table: pd.DataFrame,
    is_nested: bool,
    opacity: float,
) -> list[Any]:
    """Draw outlines that show their row of `table` on hover. Return the filled layer's parts."""
    is_present = ~shapely.is_empty(polygons)
    polygons = polygons[is_present]
    table = table[is_present]
    if is_nested:  # The pointer must be over one contour at a time.
        valid = shapely.make_valid(polygons, method="structure", keep_collapsed=False)
        polygons = np.append(shapely.difference(valid[:-1], valid[1:]), valid[-1:])
    simplified = polygons
    for tolerance in grid.cell_size * 2.0 ** np.arange(-4, 4):
        if shapely.get_num_coordinates(simplified).sum() > _MAX_VERTICES:
            simplified = shapely.coverage_simplify(polygons, tolerance)
    decimals = 2 - int(np.floor(np.log10(grid.cell_size)))
    rings = [
        [
            [shapely.get_coordinates(it).round(decimals) for it in shapely.get_rings(part)]
            for part in shapely.get_parts(polygon)
        ]
        for polygon in simplified
    ]
    data = {name: values.to_numpy() for name, values in table.items()}
    for axis, name in enumerate(("xs", "ys")):
        data[name] = [[[it[:, axis].tolist() for it in part] for part in parts] for parts in rings]
    source = models.ColumnDataSource(data)
    field = table.columns[0] if is_nested else "value"
    palette = Viridis256[::-1] if is_nested else Viridis256
    color_bar = _add_color_bar(plot, table[field].to_numpy(), field, palette)
    filled = plot.multi_polygons(
        "xs",
        "ys",
        source=source,
        fill_color={"field": field, "transform": color_bar.color_mapper},
        fill_alpha=opacity,
        line_color=None,
    )
    outlines = plot.multi_polygons(
        "xs",
        "ys",
        source=source,
        fill_alpha=0,
        line_color="#222222",
        line_width=0.6,
        hover_fill_color="white",
        hover_fill_alpha=0.25,
        hover_line_color="black",
    )
    formatter = models.CustomJSHover(code=f"return {_FORMAT_NUMBER.format('value')}")
    hover = models.HoverTool(
        renderers=[outlines],
        tooltips=[(name.replace("_", " "), f"@{name}{{custom}}") for name in table],
        formatters={f"@{name}": formatter for name in table},
        point_policy="follow_mouse",
    )
    plot.add_tools(hover)
    return [filled, color_bar]
