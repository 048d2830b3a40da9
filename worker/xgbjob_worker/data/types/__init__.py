"""Stage 2: gives each column a role and a type, and turns its cells into numbers.

`roles.py` matches the manifest to the columns. `conversion.py` converts each block, with codes of the rank's
own for categories. The ranks exchange what they saw (`profile.py`), each derives the same schema from that
(`inference.py`), and `encoding.py` puts the schema's codes in.
"""

from xgbjob_worker.data.types.cardinality import Spread
from xgbjob_worker.data.types.categories import spread_of
from xgbjob_worker.data.types.classes import check_held_out
from xgbjob_worker.data.types.columns import Finding, too_many_categories
from xgbjob_worker.data.types.conversion import ColumnTypes, Converter
from xgbjob_worker.data.types.encoding import Encoder
from xgbjob_worker.data.types.inference import infer_schema
from xgbjob_worker.data.types.kept import common_type, typed
from xgbjob_worker.data.types.labels import LabelFinding
from xgbjob_worker.data.types.options import ColumnOptions
from xgbjob_worker.data.types.plan import ColumnPlan
from xgbjob_worker.data.types.profile import TableProfile, corrected_types, profile_of
from xgbjob_worker.data.types.roles import Roles, assign_roles
from xgbjob_worker.data.types.split_keys import Keys

__all__ = [
    "ColumnOptions",
    "ColumnPlan",
    "ColumnTypes",
    "Converter",
    "Encoder",
    "Finding",
    "Keys",
    "LabelFinding",
    "Roles",
    "Spread",
    "TableProfile",
    "assign_roles",
    "check_held_out",
    "common_type",
    "corrected_types",
    "infer_schema",
    "profile_of",
    "spread_of",
    "too_many_categories",
    "typed",
]
