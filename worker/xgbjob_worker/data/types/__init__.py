"""Stage 2: gives each column a role and a type, and turns its cells into numbers.

`roles.py` matches the manifest to the columns. `conversion.py` converts each block, with codes of the rank's
own for categories. The ranks exchange what they saw (`profile.py`), each derives the same schema from that
(`inference.py`), and `encoding.py` puts the schema's codes in.
"""

from xgbjob_worker.data.types.cardinality import Cardinality
from xgbjob_worker.data.types.categories import cardinality_of
from xgbjob_worker.data.types.classes import check_held_out
from xgbjob_worker.data.types.columns import ColumnProfile, ModelColumn, too_many_categories
from xgbjob_worker.data.types.conversion import Converter, KnownTypes, check_sparse
from xgbjob_worker.data.types.encoding import Encoder
from xgbjob_worker.data.types.inference import infer_schema
from xgbjob_worker.data.types.labels import LabelProfile
from xgbjob_worker.data.types.lookup import ColumnLookup
from xgbjob_worker.data.types.model_columns import AS_IN_PYTHON, FEW_ROWS, ModelColumns, Values, numbers_of
from xgbjob_worker.data.types.offsets import margins_of
from xgbjob_worker.data.types.options import ColumnOptions
from xgbjob_worker.data.types.plan import ColumnPlan
from xgbjob_worker.data.types.profile import TableProfile, corrected_types, profile_of
from xgbjob_worker.data.types.roles import Roles, assign_roles
from xgbjob_worker.data.types.split_keys import SplitKeys, earlier_time, spelled_times

__all__ = [
    "AS_IN_PYTHON",
    "FEW_ROWS",
    "Cardinality",
    "ColumnLookup",
    "ColumnOptions",
    "ColumnPlan",
    "ColumnProfile",
    "Converter",
    "Encoder",
    "KnownTypes",
    "LabelProfile",
    "ModelColumn",
    "ModelColumns",
    "Roles",
    "SplitKeys",
    "TableProfile",
    "Values",
    "assign_roles",
    "cardinality_of",
    "check_held_out",
    "check_sparse",
    "corrected_types",
    "earlier_time",
    "infer_schema",
    "margins_of",
    "numbers_of",
    "profile_of",
    "spelled_times",
    "too_many_categories",
]
