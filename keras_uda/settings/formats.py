"""The formats of an export, by Keras's names for them, with the name that a run gives each."""

EXPORT_FORMATS = {"tf_saved_model": "saved_model", "onnx": "model.onnx", "litert": "model.tflite"}
