"""Decides which of the files at a data set's location hold its rows."""

import re
from collections.abc import Callable, Sequence
from itertools import combinations

from xgbjob_worker.data.errors import invalid, listed
from xgbjob_worker.data.read.table_logs import refuse_stale_rows
from xgbjob_worker.output.published import PART, PARTS, own_paths
from xgbjob_worker.storage import File, Input
from xgbjob_worker.storage.folder import canonical, locate
from xgbjob_worker.storage.inputs import WILDCARD, Match, inside

GROUP_SUFFIXES = (".query", ".group")
SIDE_FILE = re.compile(
    r"""
    .+\.(metadata|crc|crc32c?|checksum|md5|sha\d+)               # Athena's column types, and checksums
    | (md5|sha\d+)sums(\.txt)? | checksums?(\.txt)?
    | (.+[-_.])?(metadata|schema|report|datapackage|dataset_info)\.json
    | export_(tables_)?info_.*\.json                              # RDS
    | (readme|licen[cs]e)(\.txt)? | .+\.(md|rst|pdf|html?|names)  # for people to read
    | .+\.(ya?ml|toml|py|ipynb|sql|sh|png|jpe?g)
    | thumbs\.db | desktop\.ini | ~\$.*                           # Windows and Office
    | .+\.(csv|tsv|parquet|libsvm)(~|\.(bak|orig|tmp|crdownload|sig|asc)) | .+\._copying_
    """,
    re.VERBOSE | re.IGNORECASE,
)
MANIFEST = re.compile(rb"\s*(\{\s*\"|\w+://[^,;|\t\r\n]*([\r\n]|$))")
"""The start of a list of an export's files: Redshift's is JSON, and Athena's has a location in each line."""


def data_files(location: str) -> tuple[list[File], list[str]]:
    """The files that hold rows, and warnings of the others. A file that is named in full always counts."""
    files: dict[str, File] = {}
    written: list[File] = []
    beside: list[File] = []
    for match in Input(location).matches():
        found = [file for file in match.files if file.size]
        if match.listings:
            found, ours = _partitioned(found, _written_by_jobs(match))
            found, others = _partitioned(found, _is_side_file)
            if not found and (WILDCARD.search(match.pattern) or match.pattern.rstrip("/").endswith(PARTS)):
                found, ours, others = (
                    _partitioned(ours, _is_side_file)[0] or others,
                    [],
                    [],
                )  # It can only mean these.
            if not found and (ours or others):
                raise FileNotFoundError(
                    f"{match.pattern} holds no data, only side files and the output of jobs, such as "
                    f"{_names([*ours, *others])}: to read one of those, name it in full"
                )
            refuse_stale_rows(Match(match.pattern, found, match.listings))
            written, beside = written + ours, beside + others
        files |= {file.location: file for file in found}
    sizes = {location + suffix for location in files for suffix in GROUP_SUFFIXES}
    left_out = {"side files are": beside, "what jobs wrote there is": written}
    notes = [f"{what} left out: {_names(found)}" for what, found in left_out.items() if found]
    return [file for location, file in files.items() if location not in sizes], notes


def without_overlap(files: dict[str, list[File]]) -> tuple[dict[str, list[File]], list[str]]:
    """Takes the files of a later data set out of an earlier one whose folder or glob also has them.

    Also gives the warnings. Data sets that name the very same files are left as they are.
    """
    if len(files) == 1:
        return files, []
    real = {file.location: canonical(file.location) for found in files.values() for file in found}
    named = {dataset: {real[file.location] for file in found} for dataset, found in files.items()}
    kept, warnings = dict(files), []
    for outer, inner in combinations(files, 2):
        shared = [file for file in files[outer] if real[file.location] in named[inner]]
        if not shared or named[outer] == named[inner]:
            continue
        kept[outer] = [file for file in kept[outer] if real[file.location] not in named[inner]]
        if not named[inner] < named[outer] or not kept[outer]:
            raise invalid(
                f"data.{outer} and data.{inner} both take in {shared[0].location}, so the metrics of "
                f"data.{inner} would look better than they are: give each its own files"
            )
        warnings.append(f"data.{outer}: the files of data.{inner} are left out: {_names(shared)}")
    return kept, warnings


def _written_by_jobs(match: Match) -> Callable[[File], bool]:
    """A test of whether a file among those matched is the output of some job."""
    own = {
        inside(folder, path)
        for folder, (files, folders) in match.listings.items()
        for path in own_paths(folder, files, folders)
    }

    def written(file: File) -> bool:
        ends = (slash.start() for slash in re.finditer("/|$", file.location))
        return any(file.location[:end] in own for end in ends) or _is_prediction(file)

    return written


def _is_prediction(file: File) -> bool:
    """Whether a file is a part of a job's predictions.

    It goes by the file alone, since the report may be outside the input, or was never written.
    """
    if not PART.fullmatch("/".join(file.location.split("/")[-2:])):
        return False
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with locate(file.location).open(file) as reader:
            last = pq.read_schema(reader).names[-1:]
    except pa.ArrowException:
        return False
    return any(name.startswith(("prediction", "probability", "margin")) for name in last)


def _is_side_file(file: File) -> bool:
    """Whether a file is a checksum, a manifest, a README or the like, and holds no rows."""
    name = file.location.rpartition("/")[2]
    if "manifest" in name.lower():
        with locate(file.location).open(file) as reader:
            if MANIFEST.match(reader.between(0, 2048)):
                return True
    return bool(SIDE_FILE.fullmatch(name))


def _partitioned(files: Sequence[File], belongs: Callable[[File], bool]) -> tuple[list[File], list[File]]:
    """The files that do not belong, and those that do."""
    parts: tuple[list[File], list[File]] = [], []
    for file in files:
        parts[belongs(file)].append(file)
    return parts


def _names(files: Sequence[File]) -> str:
    return listed([file.location.rpartition("/")[2] for file in files], 3)
