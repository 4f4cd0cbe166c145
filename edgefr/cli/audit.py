"""`audit`."""

from __future__ import annotations

import itertools
import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from edgefr.cli.common import DONE, OTHER_VERDICT, Arguments, Commands, add_command, given, progress, report
from edgefr.core.errors import InputError

if TYPE_CHECKING:
    from edgefr.audit.log import AuditLog, LogEntry


def add_commands(commands: Commands) -> None:
    actions = commands.add_parser("audit", help="Verify, list, export, back up or erase from an audit log.")
    actions = actions.add_subparsers(title="actions", metavar="ACTION", required=True)
    named = {
        "verify": verify,
        "list": listing,
        "export": export,
        "backup": backup,
        "erase": erase,
        "evidence": evidence,
    }
    parsers = [add_command(actions, *action) for action in named.items()]
    for parser in parsers:
        parser.add_argument("folder", metavar="DIR", nargs="?", help="default: the service's, in the state folder")
    parsers[0].add_argument("--head", metavar="HASH", type=str.lower, help="one printed earlier, which must be there")
    parsers[1].add_argument("--flagged", action="store_true", help="only reject and refer")
    parsers[1].add_argument("--waiting", action="store_true", help="only those that wait for an officer")
    parsers[1].add_argument("--find", metavar="TEXT", default="", help="only those with this in their label or id")
    parsers[1].add_argument("--lane", metavar="NAME", help="only this lane's")
    parsers[1].add_argument("--limit", type=int, default=50, help="default: 50")
    parsers[2].add_argument("--csv", action="store_true", help="one row for each decision; implied by FILE.csv")
    parsers[2].add_argument("-o", "--output", type=Path, metavar="FILE", help="default: standard output")
    parsers[3].add_argument("-o", "--output", type=Path, metavar="DIR", required=True, help="a folder with no log yet")
    parsers[3].add_argument("--evidence", action="store_true", help="also copy the pictures that have not expired")
    chosen = parsers[4].add_mutually_exclusive_group(required=True)
    chosen.add_argument("--id", action="append", help="this decision; may be repeated")
    chosen.add_argument("--older-than", metavar="DAYS", type=float, help="every decision of this age")
    chosen.add_argument("--old-heads", action="store_true", help="the hashes from before the migration of format 1")
    parsers[5].add_argument("--id", required=True, help="the decision's")
    parsers[5].add_argument("-o", "--output", type=Path, metavar="DIR", required=True, help="made if it is missing")


def _open(args: Arguments) -> closing[AuditLog]:
    from edgefr.audit.log import AuditLog
    from edgefr.core.files import state_folder

    return closing(AuditLog(args.folder or state_folder() / "log", create=False, **given(args, "key")))


def verify(args: Arguments) -> int:
    """Check that no record was altered or removed."""
    with _open(args) as log:
        return _report_soundness(args, log, args.head)


def _report_soundness(args: Arguments, log: AuditLog, known_head: str | None = None) -> int:
    count, head, problem = log.chain.verify(known_head)
    lines = [f"broken: {problem}"] if problem else [f"intact: {count} records", f"head {head}"]
    report(args, {"intact": problem is None, "records": count, "head": head, "problem": problem}, *lines)
    return OTHER_VERDICT if problem else DONE


def backup(args: Arguments) -> int:
    """Copy the log into another folder, also beside a running gate, and verify the copy."""
    from edgefr.audit.backup import back_up
    from edgefr.audit.log import AuditLog

    with _open(args) as log:
        back_up(log, args.output.expanduser(), args.evidence)
    progress(f"wrote {args.output}")
    with closing(AuditLog(args.output, create=False)) as copy:
        return _report_soundness(args, copy)


def _line(entry: LogEntry) -> str:
    match, attack = ("    -" if entry[key] is None else f"{entry[key]:5.2f}" for key in ("match_score", "attack_score"))
    notes = [*entry["reasons"], *(f"overridden to {item['outcome']}" for item in entry["overrides"][-1:])]
    if entry.get("gallery") is not None:
        notes.append(f"{entry['subject'] or 'a search'} among {entry['gallery_size']} in {entry['gallery']}")
    notes += ["erased"] * bool(entry["erased"])
    fixed = f"{entry['time'][:19]}Z {entry['id']} {entry['outcome']:7} {match} {attack:>6}"
    return f"{fixed} {', '.join(notes)} {entry['label']}".rstrip()


def listing(args: Arguments) -> int:
    """List the newest decisions."""
    from edgefr.audit.search import Search

    if not 1 <= args.limit <= 100_000:
        raise InputError(f"expected a limit from 1 to 100,000, got {args.limit}; `audit export` gives them all")
    with _open(args) as log:
        entries = list(
            itertools.islice(log.entries(Search(args.flagged, args.waiting, args.find, args.lane)), args.limit)
        )
    report(args, {"decisions": entries}, f"{'time':20} {'id':32} outcome match attack", *map(_line, entries))
    return DONE


def erase(args: Arguments) -> int:
    """Erase decisions' labels, notes and pictures for good. The chain still verifies, and records each erasure."""
    with _open(args) as log:
        if args.old_heads:
            log.chain.forget_former_hashes()
            return _report_soundness(args, log)
        if args.id:
            known = {log.known_entry(name)["id"] for name in args.id}  # all of them, before any is erased
            count = len([log.erase(name) for name in known])
        else:
            count = log.erase_older_than(args.older_than)
    report(args, {"erased": count}, f"decisions erased: {count}")
    return DONE


def evidence(args: Arguments) -> int:
    """Write a decision's pictures as JPEG files, decrypted if they are encrypted."""
    from edgefr.core.files import write_file

    with _open(args) as log:
        entry = log.known_entry(args.id)
        kept = entry.get("evidence")
        pictures = {name: log.evidence.read(entry["id"], kept, name) for name in (kept["sha256"] if kept else ())}
    files = {args.output / f"{entry['id']}-{name}.jpg": data for name, data in pictures.items() if data is not None}
    if not files or len(files) < len(pictures):
        raise InputError("this decision's pictures were never kept, or have expired, or were erased or altered")
    args.output.mkdir(0o700, parents=True, exist_ok=True)
    for path, data in files.items():
        write_file(path, data, private=True)
    report(args, {"files": list(map(str, files))}, *(f"wrote {path}" for path in files))
    return DONE


def export(args: Arguments) -> int:
    """Write every record as a line of JSON, or every decision as a row of CSV."""
    from edgefr.audit.export import write_csv, write_lines
    from edgefr.core.files import replacing

    write = write_csv if args.csv or (args.output and args.output.suffix.lower() == ".csv") else write_lines
    with _open(args) as log:
        if args.output is None:
            write(log, sys.stdout)
            return DONE
        if str(args.output.resolve()).startswith(str(log.chain.path.resolve())):
            raise InputError(f"{args.output} is the log itself, which the export would overwrite")
        with replacing(args.output, private=True) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            write(log, file)
    progress(f"wrote {args.output}")
    return DONE
