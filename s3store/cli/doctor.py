"""`s3store doctor`."""

import typer

from s3store.cli._common import Json, new_app, open_archive
from s3store.cli._output import members, print_json, say, table
from s3store.units import counted

app = new_app()


@app.command()
def doctor(ctx: typer.Context, json: Json = False) -> None:
    """Test the server's access, conditional writes, latency and links, and the bucket's settings.

    It writes a few objects under scratch/ and deletes them again.
    """
    report = open_archive(ctx, create=True).doctor()
    if json:
        print_json({"ok": report.ok, **members(report)})
    else:
        findings = report.findings
        table(["check", "result", "detail"], ((f.check, f.status, f.detail) for f in findings))
        for fix in dict.fromkeys(finding.fix for finding in findings if finding.fix):
            say()
            say(f"Fix: {fix}")
        say()
        warnings = sum(finding.status == "warning" for finding in findings)
        passed = f"passed, with {counted(warnings, 'warning')}" if warnings else "passed"
        say(f"{report.url} {passed if report.ok else 'failed'}.")
    if not report.ok:
        raise typer.Exit(1)
