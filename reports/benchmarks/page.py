"""What the benchmarks' pages share."""

from collections.abc import Iterable, Sequence
from importlib import metadata

from tabulate import tabulate

from marginbench._store.folder import environment


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return tabulate(list(rows), header, tablefmt="github", disable_numparse=True)


def seconds(value: float) -> str:
    return f"{value * 1e3:.3g} ms" if value < 0.9995 else f"{value:,.3g} s" if value < 999 else f"{value:,.0f} s"


def verdict(met: bool) -> str:
    return "met" if met else "**missed**"


def installed(peer: str) -> bool:
    return any(metadata.distributions(name=peer))


def provenance(command: str, peers: Sequence[str]) -> str:
    machine = environment()
    versions = {**machine["versions"], **{peer: metadata.version(peer) for peer in peers if installed(peer)}}
    with_peers = ", with the peers of `reports/benchmarks/requirements.txt`," if peers else ""
    return (
        f"Made by `{command}`{with_peers} on {machine['cpu']} "
        f"({machine['cores']} cores, {machine['memory_gb']:.0f} GB, {machine['platform']}). Python "
        f"{machine['python']}, " + ", ".join(f"{name} {version}" for name, version in versions.items()) + "."
    )
