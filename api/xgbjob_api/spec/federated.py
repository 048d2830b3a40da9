"""`spec.federated`: parties that train one model without pooling their rows. Each is one worker index."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import Field

from xgbjob_api.base import Rule, Section
from xgbjob_api.locations import Location
from xgbjob_api.spec.data import Column, Data, Split
from xgbjob_api.spec.pods import Resources

PARTY_PORT = 8471
"""Where the tracker answers parties. XGBoost's federated server listens on the next port."""
MOST_PARTIES = 32

Host = Annotated[str, Field(max_length=253, pattern=r"^[A-Za-z0-9]([-.A-Za-z0-9]*[A-Za-z0-9])?$")]


class PartyData(Data):
    """The party's own rows. What is not set here is taken from `spec.data`."""

    id: Column | None = None
    """The column that identifies a row. It is no feature, and in a vertical job all parties' must match."""
    # These have no default here, since the API server would fill it in over the shared setting.
    decimal: Literal[".", ","] | None = None  # type: ignore[assignment]
    """The decimal mark of a text file."""
    encoding: str | None = None  # type: ignore[assignment]
    """The character encoding of a text file."""
    skip_rows: int | None = Field(None, ge=0)  # type: ignore[assignment]
    """Lines to skip at the top of each text file, such as a title."""
    external_memory: bool | None = None  # type: ignore[assignment]
    """Pages the training matrix through local disk, to train on more than fits in memory."""


class Party(Section):
    """One holder of data."""

    name: str = Field(max_length=40, pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$")
    """Its name in its certificate, in status and in messages."""
    data: PartyData = Field(default_factory=PartyData)
    resources: Resources | None = None
    """What its pod gets. Default: `spec.resources`."""
    service_account_name: str | None = None
    """The service account of its pod. Default: `spec.serviceAccountName`."""
    template: dict[str, Any] | None = None
    """A pod template laid over its pod, after `spec.template`."""
    output: Location | None = None
    """A folder for its own copy of the results, which it writes itself. It takes `output`'s placeholders."""
    external: bool = False
    """Makes no pod. The party runs `xgbjob party join` on a machine of its own."""

    rules = (
        Rule(
            "a party needs data.train, unless it is external",
            "self.external || has(self.data.train)",
            lambda party: party.external or bool(party.data.train),
        ),
    )


class Expose(Section):
    """How outside parties reach the tracker."""

    type: Literal["ClusterIP", "NodePort", "LoadBalancer"] = "ClusterIP"
    """The type of the job's Service. With `ClusterIP`, bring your own TCP route or port-forward."""
    names: list[Host] = Field(default_factory=list, max_length=16)
    """The DNS names or IPv4 addresses that parties dial. The tracker's certificate is made out to them."""
    port: int = Field(PARTY_PORT, ge=1, le=65534)
    """Parties dial this port and the next one. With `NodePort` they are the node ports."""
    annotations: dict[str, str] | None = None
    """For the Service, such as a cloud's load balancer settings."""
    source_ranges: list[str] | None = Field(None, min_length=1)
    """The CIDRs that the load balancer admits. Default: all."""

    rules = (
        Rule(
            "name the DNS names or addresses that parties dial in names",
            "!has(self.type) || self.type == 'ClusterIP' || self.names.size() > 0",
            lambda expose: expose.type == "ClusterIP" or bool(expose.names),
        ),
        Rule(
            "NodePort needs port: choose two free node ports in a row, such as 30070 and 30071",
            f"!has(self.type) || self.type != 'NodePort' || self.port != {PARTY_PORT}",
            lambda expose: expose.type != "NodePort" or expose.port != PARTY_PORT,
        ),
        Rule(
            "sourceRanges needs the type LoadBalancer",
            "!has(self.sourceRanges) || self.type == 'LoadBalancer'",
            lambda expose: not expose.source_ranges or expose.type == "LoadBalancer",
        ),
    )

    @property
    def hosts(self) -> list[str]:
        """The names on the tracker's certificate: those chosen, then those of a port-forward."""
        return list(dict.fromkeys([*self.names, "127.0.0.1", "localhost"]))


class Federated(Section):
    """Trains one model on the data of several parties, which each keep their own rows."""

    split: Literal["horizontal", "vertical"]
    """Parties hold different rows of the same columns, or different columns of the same rows."""
    parties: list[Party] = Field(min_length=2, max_length=MOST_PARTIES)
    """The parties. A vertical model has their columns in this order."""
    rows_aligned: bool | None = None
    """Vouches that vertical parties hold the same rows in the same order, where they have no `data.id`."""
    expose: Expose = Field(default_factory=Expose)

    rules = (
        Rule(
            "give each party a name of its own",
            "self.parties.all(p, self.parties.exists_one(q, q.name == p.name))",
            lambda federated: len(set(federated.names)) == len(federated.parties),
        ),
        Rule(
            "in a vertical job exactly one party sets data.label",
            "self.split != 'vertical' || self.parties.exists_one(p, has(p.data.label))",
            lambda federated: (
                not federated.vertical or sum(p.data.label is not None for p in federated.parties) == 1
            ),
        ),
        Rule(
            "rowsAligned is for a vertical job: remove it",
            "self.split == 'vertical' || !has(self.rowsAligned)",
            lambda federated: federated.vertical or federated.rows_aligned is None,
        ),
    )

    @property
    def vertical(self) -> bool:
        return self.split == "vertical"

    @property
    def names(self) -> list[str]:
        return [party.name for party in self.parties]

    @property
    def order(self) -> list[int]:
        """The parties' indexes by their rank in XGBoost, which looks for a vertical job's label on rank 0."""
        indexes = range(len(self.parties))
        return sorted(indexes, key=lambda index: self.vertical and self.parties[index].data.label is None)

    def data_of(self, index: int, shared: Data) -> PartyData:
        """A party's settings over the shared ones. In a vertical job all split as the label's holder does."""
        split = self.parties[self.order[0]].data.split if self.vertical else None
        own = _chosen(self.parties[index].data)
        fields = _chosen(shared) | ({"split": split} if split else {})
        if own.keys() & {"features", "drop"}:
            fields |= {"features": None, "drop": None}
        data = PartyData().replace(**fields | own)
        return data.replace(split=_held_out(data))


def _held_out(data: Data) -> Split | None:
    """A party's split, which holds out no rows for a data set that the party has a file for."""
    given = {dataset: 0 for dataset in ("validation", "test") if getattr(data, dataset)}
    split = data.split and data.split.replace(**given)
    return split if split and (split.validation or split.test) else None


def _chosen(data: Data) -> dict[str, Any]:
    return {name: value for name, value in data if value is not None}


def _each_gpu(spec: Any) -> list[int]:
    return [spec.of_worker(index).resources.gpu for index in range(spec.size)]


def _no_split(given: str, holds: Callable[[Split], object]) -> tuple[str, Callable[[Any], bool]]:
    """In CEL and in Python: neither the shared split nor any party's is one of which `given` is true."""
    shared, own = (f"!(has({x}.data.split) && {given.format(f'{x}.data.split')})" for x in ("self", "p"))
    return (
        f"{shared} && self.federated.parties.all(p, {own})",
        lambda spec: (
            not any(each.data.split and holds(each.data.split) for each in (spec, *spec.federated.parties))
        ),
    )


_NO_STRATIFY, _is_unstratified = _no_split("has({0}.stratify) && {0}.stratify", lambda split: split.stratify)


def _rule(message: str, cel: str, holds: Callable[[Any], bool]) -> Rule:
    """A rule on `spec` that applies only to federated jobs."""
    return Rule(message, f"!has(self.federated) || ({cel})", lambda spec: not spec.federated or holds(spec))


ROWS_LINE_UP = Rule(
    "nothing shows that the vertical parties' rows line up: set each party's data.id, or set "
    "federated.rowsAligned to true if all hold the same rows in the same order",
    "!has(self.spec.federated) || self.spec.federated.split != 'vertical'"
    " || (has(self.spec.federated.rowsAligned) && self.spec.federated.rowsAligned)"
    " || self.spec.federated.parties.all(p, has(p.data.id))",
    lambda job: (
        not ((federated := job.spec.federated) and federated.vertical)
        or bool(federated.rows_aligned)
        or all(party.data.id is not None for party in federated.parties)
    ),
)
"""On the whole resource, and only until it has a status: one that is stored must still take status writes."""

FEDERATED_RULES = (
    _rule(
        "federated needs train, and cannot continue from train.initialModel",
        "has(self.train) && !has(self.train.initialModel)",
        lambda spec: bool(spec.train) and not spec.train.initial_model,
    ),
    _rule(
        "a federated job has one worker for each party: remove workers",
        "self.workers == 1 || self.workers == self.federated.parties.size()",
        lambda spec: spec.workers in (1, spec.size),
    ),
    _rule(
        "in a federated job each party names its own rows: move data.train, validation and test there",
        "!has(self.data.train) && !has(self.data.validation) && !has(self.data.test)",
        lambda spec: not (spec.data.train or spec.data.validation or spec.data.test),
    ),
    _rule(
        "in a vertical job only one party has the label: move data.label there",
        "self.federated.split != 'vertical' || !has(self.data.label)",
        lambda spec: not spec.federated.vertical or spec.data.label is None,
    ),
    _rule(
        "a federated job cannot cross-validate: set split.validation in place of split.folds",
        *_no_split("has({0}.folds)", lambda split: split.folds),
    ),
    _rule(
        "in a vertical job only one party knows the classes: remove split.stratify",
        f"self.federated.split != 'vertical' || ({_NO_STRATIFY})",
        lambda spec: not spec.federated.vertical or _is_unstratified(spec),
    ),
    _rule(
        "a federated job takes no data.offset: remove it",
        "!has(self.data.offset) && self.federated.parties.all(p, !has(p.data.offset))",
        lambda spec: not (spec.data.offset or any(party.data.offset for party in spec.federated.parties)),
    ),
    _rule(
        "a party is one XGBoost process, and can use one GPU at most",
        "self.federated.parties.all(p, (has(p.resources) ? p.resources.gpu : self.resources.gpu) <= 1)",
        lambda spec: max(_each_gpu(spec)) <= 1,
    ),
    _rule(
        "train.earlyStopping needs validation rows: set each party's data.validation, or data.split",
        "!has(self.train) || !has(self.train.earlyStopping)"
        " || (has(self.data.split) && self.data.split.validation > 0.0)"
        " || self.federated.parties.exists(p, p.external || has(p.data.validation)"
        " || (has(p.data.split) && p.data.split.validation > 0.0))",
        lambda spec: (
            not (spec.train and spec.train.early_stopping)
            or spec.data.has_validation
            or any(party.external or party.data.has_validation for party in spec.federated.parties)
        ),
    ),
)
