"""The commands of a real federation."""

import shlex
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from fairfl_flower.cli import output
from fairfl_flower.cli.options import Assignments, Files, Out, settings_from, site_names
from fairfl_flower.deploy.logs import log_to_stderr

FEDERATION, COMPOSE_FILE = Path("federation"), Path("compose.yaml")
Federation = Annotated[Path, typer.Argument(metavar="[DIR]", help="The federation's folder.")]


def _site_list(help: str) -> typer.models.OptionInfo:
    return typer.Option(metavar="NAME,...", help=help)


def provision(
    folder: Federation = FEDERATION,
    address: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Where the sites reach the server.")
    ] = None,
    invite: Annotated[
        list[str] | None, _site_list("Sites that will make their own keys. Each gets a bundle without any.")
    ] = None,
    sites: Annotated[list[str] | None, _site_list("Sites to add, with keys that are made here.")] = None,
    revoke: Annotated[list[str] | None, _site_list("Sites to shut out.")] = None,
    rekey: Annotated[list[str] | None, _site_list("Sites that get new keys.")] = None,
    simulated: Annotated[
        bool,
        typer.Option("--simulated", help="The new sites share the built-in example, as a simulation's do."),
    ] = False,
) -> None:
    """Make a federation's keys; invite, add, revoke or re-key its sites."""
    from fairfl_flower.deploy.provision import provision
    from fairfl_flower.deploy.server_folder import ServerFolder

    steps = provision(
        folder,
        address,
        site_names(sites),
        invite=site_names(invite),
        revoke=site_names(revoke),
        rekey=site_names(rekey),
        simulated=simulated,
    )
    for step in steps:
        output.stdout.print(step)
    register = (server := ServerFolder(folder)).read()
    listed = ", ".join(site if keys else f"{site} (revoked)" for site, keys in register.sites.items())
    output.stdout.print(f"The federation at {register.addresses[-1]} has these sites: {listed or 'none'}.")
    output.stdout.print(f"Its fingerprint, for a site that enrols to compare: {server.fingerprint()}")
    if issued := [site for site, keys in register.admitted.items() if keys.sealing_key]:
        output.stdout.print(
            f"The keys of {', '.join(issued)} were made here, so whoever had a copy can pose as the site. "
            "A site makes its own with: fairfl enrol BUNDLE --replace"
        )


def admit(
    site: Annotated[str, typer.Argument(metavar="SITE", help="The site's name.")],
    key: Annotated[Path, typer.Argument(metavar="KEY_FILE", help="The node.pub that the site sent.")],
    fingerprint: Annotated[
        str,
        typer.Option(metavar="SHA256:...", help="As the site's operator gives it, in person or by phone."),
    ],
    federation: Annotated[Path, typer.Option(metavar="DIR", help="The federation's folder.")] = FEDERATION,
) -> None:
    """Let in a site that has made its own key. Any earlier keys of that site stop working."""
    from fairfl_flower.deploy.enrolment import admit

    output.stdout.print(admit(federation, site, key, fingerprint))


def server(
    folder: Federation = FEDERATION,
    listen: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Where to listen. [default: the address's port, everywhere]"),
    ] = None,
) -> None:
    """Run a federation's server until it is stopped."""
    from fairfl_flower.deploy.provision import parse_address
    from fairfl_flower.deploy.server import serve

    log_to_stderr()
    with suppress(KeyboardInterrupt):
        serve(folder, None if listen is None else parse_address("--listen", listen))


def client(
    bundle: Annotated[Path, typer.Argument(metavar="BUNDLE", help="The site's bundle.")],
    server: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Where the server is. [default: the site file's]")
    ] = None,
) -> None:
    """Run a site until it is stopped."""
    from fairfl_flower.deploy.client import run_site
    from fairfl_flower.deploy.provision import parse_address

    log_to_stderr()
    with suppress(KeyboardInterrupt):
        run_site(bundle, None if server is None else parse_address("--server", server))


def compose(
    folder: Federation = FEDERATION,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write.")] = COMPOSE_FILE,
    sites: Annotated[
        list[str] | None, _site_list("The sites to run here. [default: all whose bundles are in DIR]")
    ] = None,
    image: Annotated[
        str, typer.Option(metavar="NAME", help="The containers' image.")
    ] = "fairfl-flower:local",
) -> None:
    """Write a Docker Compose file for a federation's server and sites."""
    from fairfl_flower.deploy.compose import write_compose_file

    chosen = write_compose_file(folder, out, image, site_names(sites))
    # Compose looks for an override file only if it is given no file.
    docker = "docker compose" if out == COMPOSE_FILE else f"docker compose --file {shlex.quote(str(out))}"
    output.stdout.print(
        f"Wrote {out}, with the server and these sites: {', '.join(chosen) or 'none'}.\n"
        f"Start them: {docker} up --detach\n"
        f"Then train: {docker} exec server fairfl submit experiments/YOURS.yaml"
    )


def submit(
    files: Files = None,
    assignments: Assignments = None,
    out: Out = None,
    federation: Annotated[Path, typer.Option(metavar="DIR", help="The federation's folder.")] = FEDERATION,
    sites: Annotated[list[str] | None, _site_list("The sites that take part. [default: all]")] = None,
) -> None:
    """Train on a federation's sites. Run it on the server's machine."""
    from fairfl_flower.api import submit

    settings = settings_from(assignments)
    log_to_stderr()
    with output.progress_bar("Rounds") as advance:
        summary = submit(
            *files or [],
            settings=settings,
            out=out,
            federation=federation,
            sites=site_names(sites),
            on_round=advance,
        )
    output.print_results(summary)
