"""The exceptions that headrace raises, under ONNX Runtime's names."""


class Error(RuntimeError):
    """The base of all the others. The message names the cause.

    ONNX Runtime raises a plain RuntimeError from bindings, values and options, so this is one too.
    """


class NoSuchFile(Error, FileNotFoundError):
    """A model or one of its data files cannot be read."""


class InvalidProtobuf(Error):
    """The bytes are not an ONNX model."""


class InvalidGraph(Error):
    """The model parses but breaks the rules of ONNX."""


class NotImplemented(Error):
    """The model is valid but uses something that headrace lacks."""


class InvalidArgument(Error, ValueError):
    """An input or an option is wrong."""


class EPFail(Error):
    """The device, its driver or a library it needs is missing or failed."""


class Fail(Error):
    """The work could not be done, as when memory runs out."""


class RuntimeException(Error):
    """A fault in headrace itself."""


# Programs written for ONNX Runtime catch these too. headrace raises none of them.
class DeviceReset(Error): ...


class EngineError(Error): ...


class ModelLoadCanceled(Error): ...


class ModelLoaded(Error): ...


class ModelRequiresCompilation(Error): ...


class NoModel(Error): ...


class NotFound(Error): ...
