"""The limits on a manifest hold for the whole file."""

import pytest

from xgbjob import ManifestError, manifest
from xgbjob.manifest import documents

TENFOLD = "a: &a [1, 1, 1, 1, 1, 1, 1, 1, 1, 1]\n" + "".join(
    f"{name}: &{name} [{', '.join([f'*{before}'] * 10)}]\n"
    for before, name in zip("abcd", "bcde", strict=True)
)
TEXT = f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 30}]\n"
KEY = f"a: &a {{? {'x' * 100_000} : 1}}\nb: [{'*a, ' * 30}]\n"


@pytest.mark.parametrize(
    ("document", "limit"),
    [(TENFOLD, "200000 values"), (TEXT, "4 MiB of text"), (KEY, "4 MiB of text")],
    ids=["values", "text", "keys"],
)
def test_documents_that_each_fit_are_refused_together(document, limit):
    assert len(documents.parse(document.encode())) == 1
    with pytest.raises(ManifestError, match=f"expands to more than {limit}"):
        documents.parse(f"{document}---\n{document}".encode())


def test_a_long_run_of_digits_is_text():
    assert documents.parse(b"1" * 500_000 + b"x") == ["1" * 500_000 + "x"]


def test_a_refusal_names_a_few_of_many_documents(tmp_path):
    (path := tmp_path / "job.yaml").write_text("---\nkind: Job\n" * 5000)
    with pytest.raises(ManifestError, match=r"only (Job, ){9}Job and 4990 more$"):
        manifest.load(path)
