"""Classical models, fitted to synthetic data and written by their own exporters."""

import warnings

import numpy as np
import onnx
from sklearn.datasets import make_classification

NAMES = np.array(["fall", 'idle "x"', "run*/", "walk"])


def data(classes):
    x, y = make_classification(260, 6, n_informative=4, n_classes=classes, random_state=classes)
    return x.astype(np.float32), y


def export(estimator, x, y, path, **options):
    """Fits it to all but the last 60 samples."""
    import onnxmltools
    from skl2onnx import to_onnx

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if "random_state" in estimator.get_params():
            estimator.set_params(random_state=0)
        estimator.fit(x[:-60], None if y is None else y[:-60])
        library = type(estimator).__module__.partition(".")[0]
        if library == "sklearn":
            opsets = {"": 18, "ai.onnx.ml": 3}
            model = to_onnx(estimator, x[:1], target_opset=opsets, options=options or None)
        else:
            rows = onnxmltools.convert.common.data_types.FloatTensorType([None, x.shape[1]])
            convert = getattr(onnxmltools, f"convert_{library}")
            model = convert(estimator, initial_types=[("X", rows)], **options)
    onnx.save(model, path)
    return path
