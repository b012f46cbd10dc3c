"""How a stored slice is turned and stretched for viewing, and its boxes with it."""

import dataclasses
import itertools

import cv2
import numpy as np

# In the header's right-anterior-superior axes. Axial, coronal and sagittal slices come out as
# radiologists view them, and an oblique slice does not flip as it passes 45°.
_RIGHTWARDS = np.array([-1, -0.5, 0])
_DOWNWARDS = np.array([0, -0.5, -1])
_MOST_STRETCH = 16


@dataclasses.dataclass(frozen=True)
class Plane:
    """As stored, x runs along a slice's first array axis and y along its second."""

    stored_size: tuple[int, int]
    """Height and width."""
    swapped: bool = False
    flips: tuple[bool, bool] = (False, False)
    """Whether the view's x and y run backwards."""
    stretch: tuple[float, float] = (1.0, 1.0)
    """View pixels for each stored one, along the view's x and y."""

    @classmethod
    def upright(cls, stored_size: tuple[int, int], steps: np.ndarray) -> "Plane":
        """The view with square pixels, given one pixel's [2, 3] step in space along x and y."""
        lengths = np.linalg.norm(steps, axis=1)
        directions = steps / lengths[:, None]

        def fit(pose: tuple[bool, ...]) -> float:
            x, y = directions[::-1] if pose[0] else directions
            return (-1) ** pose[1] * x @ _RIGHTWARDS + (-1) ** pose[2] * y @ _DOWNWARDS

        swapped, flip_x, flip_y = max(itertools.product((False, True), repeat=3), key=fit)
        along_x, along_y = np.minimum(lengths / lengths.min(), _MOST_STRETCH).tolist()
        stretch = (along_y, along_x) if swapped else (along_x, along_y)
        return cls(stored_size, swapped, (flip_x, flip_y), stretch)

    def view(self, stored: np.ndarray) -> np.ndarray:
        """An image, grey or in colour, as it is viewed."""
        turned = stored.swapaxes(0, 1) if self.swapped else stored
        turned = turned[:: (-1) ** self.flips[1], :: (-1) ** self.flips[0]]
        return cv2.resize(np.ascontiguousarray(turned), self._view_sides.tolist())

    @property
    def view_size(self) -> tuple[int, int]:
        width, height = self._view_sides.tolist()
        return height, width

    def boxes_in_view(self, boxes: np.ndarray) -> np.ndarray:
        corners = boxes.reshape(-1, 2, 2)[..., :: (-1) ** self.swapped]
        return _as_boxes(self._flipped(corners) * self._view_sides / self._turned_sides)

    def boxes_as_stored(self, boxes: np.ndarray) -> np.ndarray:
        corners = boxes.reshape(-1, 2, 2) * self._turned_sides / self._view_sides
        return _as_boxes(self._flipped(corners)[..., :: (-1) ** self.swapped])

    @property
    def _turned_sides(self) -> np.ndarray:
        return np.array(self.stored_size if self.swapped else self.stored_size[::-1])

    @property
    def _view_sides(self) -> np.ndarray:
        return np.round(self._turned_sides * self.stretch).astype(int)

    def _flipped(self, corners: np.ndarray) -> np.ndarray:
        return np.where(self.flips, self._turned_sides - corners, corners)


def _as_boxes(corners: np.ndarray) -> np.ndarray:
    return np.sort(corners, axis=1).reshape(-1, 4).astype(np.float32)
