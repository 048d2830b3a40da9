"""The user's own code, which exists on one side only."""

import base64
import importlib
import io
import pickle
import sys

import pytest

from xgbjob.functions.packing import job_template, pack
from xgbjob_worker.calls import pickles

FILES = {
    "__init__.py": "",
    "rates.py": """
import functools

VAT = 20

@functools.cache
def factorial(n):
    return n * factorial(n - 1) if n else 1

class Price:
    def gross(self):
        return 100 + VAT
""",
    "orders.py": """
import shop.rates

def arrangements(n):
    return shop.rates.factorial(n)
""",
}


@pytest.fixture
def shop(tmp_path, monkeypatch):
    (tmp_path / "shop").mkdir()
    for name, code in FILES.items():
        (tmp_path / "shop" / name).write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("shop.orders")
    yield sys.modules["shop"]
    for name in ("shop", "shop.rates", "shop.orders"):
        del sys.modules[name]


def packed(function):
    parts = io.BytesIO(base64.b64decode(pack(job_template({}), function, (), {}, None).spec.function.payload))
    pickle.load(parts)
    return parts.read()


def test_a_package_and_its_cached_functions_travel_there_and_back(shop, monkeypatch):
    content = packed(shop.orders.arrangements)
    with monkeypatch.context() as pod:
        for name in ("shop", "shop.rates", "shop.orders"):
            pod.delitem(sys.modules, name)
        pod.setattr(sys, "path", [])
        arrangements = pickle.loads(content)[0]
        assert arrangements(4) == 24
        returned = pickles.dumps(arrangements)
    assert pickles.loads(returned)(5) == 120


def test_a_class_that_comes_home_still_sees_its_module(shop):
    assert pickles.loads(packed(shop.rates.Price))[0] is shop.rates.Price
    shop.rates.VAT = 7
    assert shop.rates.Price().gross() == 107
