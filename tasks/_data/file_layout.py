"""How a dataset's files were laid out, so that a file of new rows can be read in the same way."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Self

from marginbench.tasks._data.dataset import ColumnUse, Dataset, Role
from marginbench.tasks._data.formats.options import Dialect

if TYPE_CHECKING:  # it is slow to import, and a prediction does not need it
    from marginbench.tasks._data.spec import DatasetSpec

# What a column is to a prediction.
FEATURE, ID, LABEL, UNUSED = "feature", "id", "label", "unused"


@dataclass(frozen=True, kw_only=True)
class FileLayout:
    """The keys that a dataset's file was read with, and its columns.

    Attributes:
        columns: What each column of the one table is, in order. Its features are the model's.
        views: If the views were files, the same for each. ``columns`` then has their ids, features and label.
        join: How their rows were paired, as in ``DatasetSpec``.
    """

    dialect: Dialect
    columns: Mapping[str, str]
    views: Mapping[str, Mapping[str, str]]
    join: str | None = None
    has_units: bool = False

    @classmethod
    def of(cls, dataset: Dataset, spec: "DatasetSpec") -> Self:
        views: dict[str, dict[str, str]] = {view: {} for view in spec.view_files}
        for use in dataset.columns if views else ():
            view = max((view for view in views if use.name.startswith(f"{view}.")), key=len)
            views[view][use.name.removeprefix(f"{view}.")] = _kind(use)
        columns = {use.name: _kind(use) for use in dataset.columns}
        if views or not columns:
            features = dict.fromkeys(dataset.feature_names, FEATURE)
            others = {name: kind for view in views.values() for name, kind in view.items() if name not in features}
            ids, labels = (dict.fromkeys(names_of_kind(others, kind), kind) for kind in (ID, LABEL))
            columns = ids | features | labels
        return cls(dialect=dataset.dialect, columns=columns, views=views, join=spec.join, has_units=dataset.has_units)

    def description(self) -> dict[str, Any]:
        """As JSON can hold it, in lists, since the order of the columns matters."""
        views = [[view, list(map(list, columns.items()))] for view, columns in self.views.items()]
        return asdict(self) | {"columns": list(map(list, self.columns.items())), "views": views}

    @classmethod
    def from_description(cls, about: Mapping[str, Any] | None, feature_names: Sequence[str]) -> Self:
        """Without a description, all that is known of the file is its features."""
        if about is None:
            return cls(dialect=Dialect(), columns=dict.fromkeys(feature_names, FEATURE), views={})
        views = {view: dict(columns) for view, columns in about["views"]}
        dialect, columns = Dialect(**about["dialect"]), dict(about["columns"])
        return cls(dialect=dialect, columns=columns, views=views, join=about["join"], has_units=about["has_units"])


def names_of_kind(columns: Mapping[str, str], kind: str) -> list[str]:
    """The names of the columns of that kind."""
    return [name for name in columns if columns[name] == kind]


def _kind(use: ColumnUse) -> str:
    return FEATURE if use.is_feature else LABEL if use.role is Role.LABEL else ID if use.is_id else UNUSED
