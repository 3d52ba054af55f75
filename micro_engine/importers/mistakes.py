"""Files that are often taken for a model, and what to do about each."""

import re

_FROM_KERAS = "convert it with tf.lite.TFLiteConverter"
_FROM_PYTORCH = "export the model with torch.onnx.export"

# Patterns for a file's first bytes. The first that matches counts.
_MISTAKES = (
    (rb"version https://git-lfs", "a Git LFS pointer; `git lfs pull` fetches the model"),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*(<\?xml.*)?<(!doctype html|html|head|body|!--)",
        "an HTML page; download the raw file, and not the page that shows it",
    ),
    (rb"\x89HDF\r\n", f"an HDF5 file, such as a Keras checkpoint; {_FROM_KERAS}"),
    (rb"PK\x03\x04.*(keras_version|model\.weights\.h5)", f"a Keras archive; {_FROM_KERAS}"),
    (rb"PK\x03\x04.*data\.pkl", f"a PyTorch checkpoint; {_FROM_PYTORCH}"),
    (rb"PK\x03\x04.{26}[^\0]{1,200}\.npy", "an .npz archive, which holds data and not a model"),
    (rb"PK(\x03\x04|\x05\x06)", "a zip archive; unpack it"),
    (rb"\x1f\x8b\x08", "a gzip file; unpack it"),
    (rb"\x80[\x02-\x05]", f"a pickle, such as an older PyTorch checkpoint; {_FROM_PYTORCH}"),
    (rb'.{4}\0{4}\{".*"data_offsets"', f"a safetensors file of weights alone; {_FROM_PYTORCH}"),
    (rb"\x93NUMPY", "an .npy file, which holds data and not a model"),
)


def mistaken_for_model(data: bytes) -> str | None:
    """What kind of file this is, and the remedy, by its first bytes. Nothing is unpickled."""
    if data[4:8] == b"TFL3":  # the bytes before it are an offset, which may look like anything
        return None
    return next(
        (text for start, text in _MISTAKES if re.match(start, data[:2048], re.DOTALL)), None
    )
