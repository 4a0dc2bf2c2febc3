"""Whether the columns lie side by side, as a spectrum's channels or an image's pixels do."""

import numpy as np

_FEWEST = 32  # columns
_SMOOTH = 0.1  # roughness, below which columns are a spectrum
_ALIKE = 0.75  # and below which two pixels are neighbours


def layout(outputs: np.ndarray) -> tuple[int, ...] | None:
    """(D,) for a spectrum, (height, width) for an image, or None, from decoded rows [n, D].

    A lag's roughness is the variance of differences at that lag, over that of any two columns'.
    """
    size = outputs.shape[1]
    centred = outputs - outputs.mean(0)
    typical = 2 * centred.var(1).mean()
    if size < _FEWEST or not typical:
        return None

    def roughness(lag: int) -> float:
        return np.square(centred[:, lag:] - centred[:, :-lag]).mean() / typical

    widths = [width for width in range(5, size // 5 + 1) if size % width == 0]
    width = min(widths, key=roughness, default=None)
    if (
        width
        and roughness(1) < _ALIKE
        and roughness(width) < _ALIKE * min(roughness(width // 2), 1)
    ):
        return size // width, width
    return (size,) if roughness(1) < _SMOOTH else None
