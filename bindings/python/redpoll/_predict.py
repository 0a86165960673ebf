"""From raw examples, in whichever form users hold them, to an answer."""

import dataclasses
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from . import _core
from ._arguments import as_path
from ._arrays import Array, Input, as_arrays
from ._pictures import has_levels, images_in, is_picture, pictures_of
from ._tables import (
    Table,
    is_column,
    is_frame,
    is_list_of_rows,
    names_inputs,
    plain_cell,
    table_of,
    unnamed_table,
)

AnswerParts: TypeAlias = tuple[Array, Array | None, list[str], list[str]]
"""Values, probabilities, the names of the class numbers among the values, and warnings."""

NAME = "examples"


@dataclasses.dataclass(frozen=True, eq=False)
class Answer:
    """What a model says of some examples. Each array has the example as its first axis."""

    values: Array
    """Class names, or class numbers if there are no names; 0 or 1 for each label of a multi-label model; or
    numbers in the target's own units."""
    probabilities: Array | None
    """Of a classifier, with the classes or labels as the last axis."""
    warnings: tuple[str, ...] = ()
    """Of gaps that were filled, and of unknown categories."""


class Predictor:
    """Tells the forms of examples apart. The extension does the rest."""

    def __init__(self, model: _core.Model) -> None:
        description = model.description()
        self._model = model
        self._core = _core.Predictor(model)
        self._inputs = tuple(map(Input._make, model.inputs()))
        self._features: list[str] = [feature["name"] for feature in description.get("features", ())]
        self._knows_images = "image" in description
        self._image_shape = model.image_shape()

    def predict(self, examples: object) -> Answer:
        values, probabilities, classes, warnings = self._parts(examples)
        return Answer(
            np.array(classes, object)[values] if classes else values, probabilities, tuple(warnings)
        )

    def _parts(self, given: Any) -> AnswerParts:
        if isinstance(given, str | os.PathLike):
            return self._core.of_file(as_path(NAME, given))
        if is_picture(given):
            return self._of_pictures([given])
        if isinstance(given, Iterator) or (isinstance(given, Sequence) and not isinstance(given, tuple)):
            given = list(given)
        if isinstance(given, list) and not given:
            return self._of_pictures([])
        if (table := self._table_in(given)) is not None:
            return self._core.of_table(table, plain_cell)
        if (images := self._images_in(given)) is not None:
            return self._of_pictures(images)
        return self._core.of_arrays(as_arrays(NAME, given, self._inputs))

    def _of_pictures(self, images: Sequence[object]) -> AnswerParts:
        return self._core.of_pictures(len(images), pictures_of(NAME, images))

    def _table_in(self, given: Any) -> Table | None:
        if self._features and hasattr(given, "iloc") and given.ndim == 1:  # one row of a pandas frame
            given = given.to_dict()
        if isinstance(given, Mapping):
            are_arrays = any(map(is_column, given.values())) and names_inputs(
                list(given), [one.name for one in self._inputs], self._features
            )
            return None if are_arrays else table_of(NAME, given, self._model)
        has_names = any(self._features) or len(self._inputs) > 1
        if is_list_of_rows(given) or (is_frame(given) and has_names):
            return table_of(NAME, given, self._model)
        if not self._features:
            return None
        is_matrix = isinstance(given, list) and all(isinstance(row, list | tuple) for row in given)
        cells = np.array(given, object) if is_matrix or is_frame(given) else given
        fits = isinstance(cells, np.ndarray) and cells.shape[1:] == (len(self._features),)
        return unnamed_table(NAME, cells) if fits else None

    def _images_in(self, given: Any) -> Sequence[object] | None:
        """Arrays count as images if they have the types of pixels, and not the shape that the model takes."""
        if len(self._inputs) != 1 or self._features:
            return None
        if isinstance(given, list | tuple) and given and is_picture(given[0]):
            return given
        if isinstance(given, np.ndarray) and given.dtype.kind in "OU" and given.ndim == 1:
            return given.tolist()  # type: ignore[no-any-return]
        if not self._knows_images and not (all(self._image_shape) and self._image_shape[0] in (1, 3)):
            return None
        if isinstance(given, list | tuple) and given and has_levels(given[0]):
            return given if given[0].ndim in (2, 3) else None
        if not has_levels(given) or given.ndim < 2:
            return None
        size = math.prod(self._image_shape)
        is_flat = given.ndim == 2 and given.shape[1] == size
        return None if is_flat else images_in(given, self._image_shape[0])
