"""Installed as ort/onnxruntime.py, where the children of `headrace.as_onnxruntime` find it."""

import sys

import headrace

del sys.modules["onnxruntime"]
headrace.install_as_onnxruntime()
