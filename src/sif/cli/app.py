"""The commands, in the order that `sif --help` lists them."""

import typer

from sif.cli.commands import (
    audit,
    bench,
    calibrate,
    compare,
    demo,
    export,
    guard,
    info,
    make,
    modify,
    report,
    retire,
    scan,
    seal,
    stress,
    verify,
)

app = typer.Typer(
    help="Tell whether a service runs a copy of your open-weights vision-language model.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

app.command()(demo.demo)
app.command()(make.make)
app.command()(info.info)
app.command()(calibrate.calibrate)
app.command()(retire.retire)
app.command()(verify.verify)
app.command()(scan.scan)
app.command()(compare.compare)
app.command()(export.export)
app.command()(seal.seal)
app.command()(audit.audit)
app.command()(report.report)
app.command()(stress.stress)
app.command()(modify.modify)
app.command()(guard.guard)
app.command()(bench.bench)
