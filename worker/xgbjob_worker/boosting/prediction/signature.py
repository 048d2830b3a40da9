"""Says which columns a trained model takes and gives, for the tracker, which cannot load it."""

import numpy as np
import pyarrow as pa

from xgbjob_worker.boosting.model.forest import Forest
from xgbjob_worker.boosting.prediction.predictor import Predictor
from xgbjob_worker.data import Batch, Schema
from xgbjob_worker.data.row_reader import input_names
from xgbjob_worker.protocol import Signature

_MLFLOW_TYPES = {
    pa.bool_(): "boolean",
    pa.int64(): "long",
    pa.float32(): "float",
    pa.float64(): "double",
    pa.string(): "string",
}


def signature_of(model: Forest, schema: Schema) -> Signature:
    """Predicts one row with the model's first tree. Call it outside the communicator."""
    predictor = Predictor(next(model.parts(1)).load(), schema)
    columns = predictor.predict(Batch(np.zeros((1, schema.num_features), np.float32)))
    # Whole classes of more than 63 bits are all that is left.
    outputs = {name: _MLFLOW_TYPES.get(array.type, "double") for name, array in columns.items()}
    return Signature(inputs=input_names(schema), outputs=outputs)
