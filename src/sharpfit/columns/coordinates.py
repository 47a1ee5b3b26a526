"""The valid ranges of latitude and longitude, and arithmetic on them."""

from typing import Any

import numpy as np

LATITUDE_LIMITS = (-90.0, 90.0)
#: Covers both conventions: -180 to 180, and 0 to 360.
LONGITUDE_LIMITS = (-180.0, 360.0)
#: The CRS of latitudes and longitudes that declare none.
WGS84 = "EPSG:4326"
#: Along a meridian.
METERS_PER_DEGREE = 111_195.0
_MIN_LONGITUDE_GAP = 30


def check_degrees(latitude: np.ndarray, longitude: np.ndarray) -> None:
    """Raise a ValueError that names the first coordinate outside its limits. NaN is accepted."""
    for name, values, (low, high) in (
        ("latitude", latitude, LATITUDE_LIMITS),
        ("longitude", longitude, LONGITUDE_LIMITS),
    ):
        if (is_outside := (values < low) | (values > high)).any():
            row = int(np.argmax(is_outside))
            raise ValueError(
                f"The {name} in row {row} is {values[row]:g}, outside {low:g} to {high:g} degrees. "
                "Are latitude and longitude swapped, or in projected units?"
            )


def wrap_longitudes(longitude: Any, center: Any) -> Any:
    """Shift longitudes by multiples of 360, to within 180 degrees of `center`."""
    return longitude - 360 * np.rint((longitude - center) / 360)


def convert_to_unit_vectors(longitude: np.ndarray, latitude: np.ndarray) -> np.ndarray:
    """Return x, y and z on the unit sphere, along a new first axis, for positions in degrees."""
    longitude, latitude = np.radians([longitude, latitude])
    radius = np.cos(latitude)
    return np.array([radius * np.cos(longitude), radius * np.sin(longitude), np.sin(latitude)])


def convert_to_degrees(vectors: np.ndarray) -> np.ndarray:
    """Return longitude and latitude: the inverse of `convert_to_unit_vectors`."""
    x, y, z = vectors
    return np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))])


def find_central_longitude(longitude: np.ndarray) -> float:
    """Return the middle of the shortest arc that holds the data, or 0 if they circle the globe."""
    occupied = np.unique(np.floor(longitude[~np.isnan(longitude)]) % 360)
    gaps = np.diff(occupied, append=occupied[:1] + 360)
    if not len(gaps) or gaps.max() < _MIN_LONGITUDE_GAP:
        return 0.0
    widest = np.argmax(gaps)
    return float(wrap_longitudes(np.ceil(occupied[widest] + gaps[widest] / 2) + 180, 0.0))
