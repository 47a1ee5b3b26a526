"""Maps of fitted models: polygons, rasters and web pages. They need the extra `geo`."""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from sharpfit._core.exports import make_export_loader

if TYPE_CHECKING:
    from sharpfit.geo.adjacency import build_adjacency
    from sharpfit.geo.contours import build_contours
    from sharpfit.geo.layers import write_layer
    from sharpfit.geo.map_model import set_crs
    from sharpfit.geo.raster import write_raster
    from sharpfit.geo.regions import build_footprint, build_region_polygons
    from sharpfit.geo.web_map import write_web_map

if not all(map(find_spec, ("bokeh", "geopandas", "pyogrio", "pyproj", "rasterio", "shapely"))):
    raise ModuleNotFoundError(
        'Map layers need the extra geo. In sharpfit\'s directory, run: pip install ".[geo]"',
        name=__name__,
    )

__all__ = [
    "build_adjacency",
    "build_contours",
    "build_footprint",
    "build_region_polygons",
    "set_crs",
    "write_layer",
    "write_raster",
    "write_web_map",
]

# Exports load on first use, so that reading a layer imports neither Bokeh nor Rasterio.
__getattr__ = make_export_loader(
    __name__,
    {
        "adjacency": ["build_adjacency"],
        "contours": ["build_contours"],
        "layers": ["write_layer"],
        "map_model": ["set_crs"],
        "raster": ["write_raster"],
        "regions": ["build_footprint", "build_region_polygons"],
        "web_map": ["write_web_map"],
    },
)


def __dir__() -> list[str]:
    return __all__
