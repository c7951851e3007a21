"""Checks semcam's TensorRT calls against real bindings: python check_bindings.py DIRECTORY

DIRECTORY contains `tensorrt_bindings`. It is imported over stub libraries, so nothing can be
called, but every name exists and has its signatures in its docstring.
"""

import ast
import ctypes
import importlib
import re
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCE_DIRECTORY = Path(__file__).parents[1] / "sdk/semcam/inference/tensorrt"
CLASSES_BY_VARIABLE = {
    "builder": "Builder",
    "config": "IBuilderConfig",
    "context": "IExecutionContext",
    "engine": "ICudaEngine",
    "network": "INetworkDefinition",
    "parser": "OnnxParser",
    "profile": "IOptimizationProfile",
    "runtime": "Runtime",
    "tensor": "ITensor",
}
# One member of each class, so that a renamed variable cannot silently escape the check.
REQUIRED_NAMES = {
    "STRONGLY_TYPED",
    "build_serialized_network",
    "set_memory_pool_limit",
    "execute_async_v3",
    "create_execution_context",
    "get_input",
    "parse",
    "set_shape",
    "deserialize_cuda_engine",
    "shape",
}


def import_bindings(directory):
    """Import the bindings, after loading a stub for each library that they link to."""
    extension = next(directory.glob("tensorrt_bindings/tensorrt*.so"))
    elf_info = subprocess.check_output(["readelf", "-W", "-d", "--dyn-syms", extension], text=True)
    undefined_symbols = re.findall(r"UND ((?:create|get|init)[A-Z]\w+)", elf_info)
    source = "".join(f"void *{symbol}(void) {{ return 0; }}\n" for symbol in undefined_symbols)
    with tempfile.TemporaryDirectory() as stub_directory:
        for soname in re.findall(r"\[(libnv.*?)]", elf_info):
            stub_path = f"{stub_directory}/{soname}"
            command = ["gcc", "-shared", "-xc", "-", f"-Wl,-soname,{soname}", "-o", stub_path]
            subprocess.run(command, input=source, text=True, check=True)
            ctypes.CDLL(stub_path)
    sys.path.insert(0, str(directory))
    return importlib.import_module("tensorrt_bindings")


def resolve_expression(trt, node):
    """Return the object in the bindings that `node` refers to, or None if it is not theirs."""
    if isinstance(node, ast.Attribute):
        name = node.attr
        owner = resolve_expression(trt, node.value)
        if owner is not None:
            return getattr(owner, name)  # Raises if the bindings lack the name.
    elif isinstance(node, ast.Name):
        name = node.id
    else:
        return None
    if name == "trt":
        return trt
    if name in CLASSES_BY_VARIABLE:
        return getattr(trt, CLASSES_BY_VARIABLE[name])
    return None


def accepts_argument_count(function, argument_count):
    """Return whether any overload of `function` takes that many positional arguments."""
    if hasattr(function, "__code__"):
        return function.__code__.co_argcount == argument_count
    if isinstance(function, type):
        function = function.__init__
    for signature in re.findall(r"^(?:\d+\. )?\w+\((.*)\) ->", function.__doc__, re.MULTILINE):
        parameters = re.split(r"(?:^|, )\w+: ", signature)[1:]
        if signature.startswith("self"):
            parameters = parameters[1:]
        required_count = sum(" = " not in parameter for parameter in parameters)
        if required_count <= argument_count <= len(parameters):
            return True
    return False


def check_source(trt, path):
    """Check each use of the bindings in the file at `path`, and return the names used."""
    checked_names = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Attribute) and resolve_expression(trt, node) is not None:
            checked_names.add(node.attr)
        elif isinstance(node, ast.Call):
            function = resolve_expression(trt, node.func)
            if function is not None:
                assert accepts_argument_count(function, len(node.args)), ast.unparse(node)
    return checked_names - CLASSES_BY_VARIABLE.keys() - {"trt"}


def main():
    trt = import_bindings(Path(sys.argv[1]))
    checked_names = set()
    for file_name in ("builder.py", "engine.py"):
        checked_names |= check_source(trt, SOURCE_DIRECTORY / file_name)
    assert checked_names >= REQUIRED_NAMES, f"not checked: {REQUIRED_NAMES - checked_names}"
    print(f"TensorRT {trt.__version__} has all {len(checked_names)} names, with those signatures")


if __name__ == "__main__":
    main()
