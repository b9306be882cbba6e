"""What a check found, for a terminal and as Markdown."""

from collections import Counter

from tuner.check.job import Checked
from tuner.check.judge import Finding, Status
from tuner.report.grid import aligned, code, markdown_table, one_line
from tuner.report.units import duration

_HEADING = ("Status", "Problem", "Now", "Recorded", "Default", "Why")
_NUMBERS = (2, 3, 4)
_MAX_REASON = 300
"""A build log can fill pages. The JSON has all of it."""


def _reason(finding: Finding) -> str:
    return finding.reason or (
        "" if finding.entry.verified else "tuned with --no-verify, so its results are not verified"
    )


def _row(finding: Finding, was: Status | None) -> list[str]:
    return [
        finding.status.value
        + (", stale" if finding.stale and finding.status is not Status.STALE else "")
        + ("" if finding.entry.verified else ", unverified"),
        one_line(finding.entry.key),
        duration(finding.timing.time_us if finding.timing else None),
        duration(finding.entry.time_us),
        duration(finding.default_timing.time_us if finding.default_timing else None),
        f"retuned: it was {was}" if was else one_line(_reason(finding)[:_MAX_REASON]),
    ]


def _tally(checked: Checked) -> str:
    counts = Counter(finding.status.value for finding in checked.findings)
    counts += Counter({"passed over": checked.passed_over})
    parts = ", ".join(f"{count:,} {status}" for status, count in counts.items()) or "no entries"
    retuned = f"; {len(checked.fixed):,} retuned" if checked.fixed else ""
    return f"{'Failed' if checked.failures else 'Passed'}: {parts}{retuned}."


def findings_text(checked: Checked, *, markdown: bool) -> str:
    """Markdown leaves out the entries about which there is nothing to say."""
    device, fixed = checked.device, checked.fixed
    shown = [finding for finding in checked.findings if not markdown or _reason(finding) or finding.entry.key in fixed]
    rows = [_HEADING, *(_row(finding, fixed.get(finding.entry.key)) for finding in shown)]
    if markdown:
        title = f"### Check on {code(device.name)}, driver {code(device.driver)}"
        grid = markdown_table(rows, text=(1, 5), right=_NUMBERS)
    else:
        title, grid = one_line(f"{device.name}, driver {device.driver}"), aligned(rows, _NUMBERS)
    return "\n\n".join((title, *([grid] if shown else []), _tally(checked)))
