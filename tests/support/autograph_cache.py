"""Lets the tests' processes share AutoGraph's output through a folder.

Each command would otherwise convert the same functions of Model Garden again, which takes a third
of a tiny run's time. The converted code is the same either way.
"""

import hashlib
import os
import pickle
from pathlib import Path

from tensorflow.python.autograph.impl import api
from tensorflow.python.autograph.pyct import loader, origin_info, transpiler

FOLDER_VARIABLE = "REVNET_TESTS_AUTOGRAPH_CACHE"
_converter = api._TRANSPILER
_convert = _converter.transform


def install():
    _converter.transform = _convert_once


def _convert_once(function, context):
    options = _converter.get_caching_key(context)
    if FOLDER_VARIABLE not in os.environ or _converter._cache.has(function, options):
        return _convert(function, context)
    file = Path(os.environ[FOLDER_VARIABLE], _name_for(function.__code__, options))
    if file.exists():
        _converter._cache[function][options] = _factory(function, *pickle.loads(file.read_bytes()))
        return _convert(function, context)
    converted, module, origins = _convert(function, context)
    by_line = {place.lineno: origin for place, origin in origins.items()}
    name = _converter._cache[function][options]._name
    unfinished = file.with_suffix(f".{os.getpid()}")
    unfinished.write_bytes(pickle.dumps((name, Path(module.__file__).read_text(), by_line)))
    unfinished.replace(file)
    return converted, module, origins


def _name_for(code, options):
    place = code.co_filename, code.co_qualname, [*code.co_positions()], code.co_code
    *switches, features = options.as_tuple()
    return hashlib.sha256(repr((place, switches, sorted(map(str, features)))).encode()).hexdigest()


def _factory(function, name, source, by_line):
    free, extra = function.__code__.co_freevars, _converter.get_extra_locals()
    factory = transpiler._PythonFnFactory(name, free, extra)
    factory.module, path = loader.load_source(source, delete_on_exit=True)
    (outer,) = (value for key, value in vars(factory.module).items() if "outer_factory" in key)
    factory._unbound_factory = outer()
    factory.source_map = {origin_info.LineLocation(path, n): each for n, each in by_line.items()}
    return factory
