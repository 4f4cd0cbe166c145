"""`serve` and `officers`."""

from __future__ import annotations

import ipaddress
import os
import signal
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from edgefr.cli.common import DONE, Arguments, Commands, add_command, add_log_options, open_verifier, progress, report
from edgefr.core.errors import InputError

if TYPE_CHECKING:
    from edgefr.service.officers import Officers

_EXPOSED_TOKEN = 16  # characters, at least, where other machines can guess at it


def add_commands(commands: Commands) -> None:
    parser = add_command(commands, "serve", serve)
    parser.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1")
    parser.add_argument("--port", type=int, default=8000, help="0 takes a free one; default: 8000")
    camera = "the gate's own: an index, csi[:N], a stream or a pipeline; default: EDGEFR_CAMERA, or the settings'"
    parser.add_argument("--camera", metavar="SOURCE", default=os.environ.get("EDGEFR_CAMERA"), help=camera)
    token = parser.add_mutually_exclusive_group()
    token.add_argument("--token", help="other users of the machine can see it here; default: EDGEFR_TOKEN")
    token.add_argument("--token-file", type=Path, metavar="FILE", help="made if missing; default: in the state folder")
    parser.add_argument("--galleries", type=Path, metavar="DIR", help="default: galleries, in the log's folder")
    add_log_options(parser, "the audit log's folder; default: in the state folder")

    actions = commands.add_parser("officers", help="Add, remove or list the officers' credentials for the service.")
    actions = actions.add_subparsers(title="actions", metavar="ACTION", required=True)
    for name, action in {"add": add_officer, "remove": remove_officer, "list": list_officers}.items():
        parser = add_command(actions, name, action)
        parser.add_argument("--log", type=Path, metavar="DIR", help="the service's log folder; default: as for serve")
        if name != "list":
            parser.add_argument("name", help="as their reviews are logged")


def _officers(args: Arguments) -> Officers:
    from edgefr.core.files import state_folder
    from edgefr.service.officers import Officers

    return Officers((args.log or state_folder() / "log").expanduser())


def add_officer(args: Arguments) -> int:
    """Print a new credential, which can only read and review decisions. It is shown this once."""
    token = _officers(args).add(args.name)
    report(args, {"name": args.name.strip(), "token": token}, token)
    return DONE


def remove_officer(args: Arguments) -> int:
    """Revoke an officer's credential at once, also in a running service."""
    _officers(args).remove(args.name)
    report(args, {"removed": args.name}, f"removed {args.name}")
    return DONE


def list_officers(args: Arguments) -> int:
    """List the officers who have a credential."""
    names = _officers(args).names()
    report(args, {"officers": names}, *names)
    return DONE


def serve(args: Arguments) -> int:
    """Serve the HTTP API, the traveller's page and the officer's console."""
    if not all(map(find_spec, ("fastapi", "uvicorn", "python_multipart", "prometheus_client"))):
        raise InputError("the service's libraries are not installed: install edgefr's `serve` extra")
    from edgefr.core.files import state_folder
    from edgefr.service.access import Credentials, stored_token
    from edgefr.service.app import Server, listen
    from edgefr.service.gate import Gate
    from edgefr.service.journal import journal_on_stderr

    token, origin = None if args.token_file else args.token or os.environ.get("EDGEFR_TOKEN"), "as given"
    if not token:
        path = args.token_file or state_folder() / "token"
        token, origin = stored_token(path), f"in {path}"
    credentials, args.log = Credentials(token), args.log or state_folder() / "log"
    with listen(args.host, args.port) as socket:
        host, port = socket.getsockname()[:2]
        if not ipaddress.ip_address(host).is_loopback and len(token) < _EXPOSED_TOKEN:
            raise InputError(f"expected a token of {_EXPOSED_TOKEN} characters or more, since {host} is not loopback")
        verifier = open_verifier(args)
        gate = Gate(verifier, args.camera or None, args.galleries and args.galleries.expanduser())
        server = Server(gate, credentials)
        address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        progress(f"pack {verifier.pack.name}, on {verifier.backend}; the log is in {args.log}; the token is {origin}")
        if sys.stderr.isatty():  # never into a journal
            for lane in gate.lanes:
                progress(f"the traveller's page of the lane {lane}: {address}/kiosk#{credentials.kiosk(lane)}")
        progress(f"serving {address}, with the officer's console at {address}/console")
        # uvicorn raises the signal again once it has stopped, and a stop that was asked for is no fault.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with journal_on_stderr(), suppress(KeyboardInterrupt):
            server.run([socket])
    return DONE
