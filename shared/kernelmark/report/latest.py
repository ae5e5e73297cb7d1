"""Which rows still count, after the runs that followed them."""

from dataclasses import dataclass

import polars as pl

from kernelmark.report.frames import CASE, FAILED, RIGHT, SUBJECT, TIMED, TUNING, flagged, named

# An answer is right or wrong whatever the timer, the cache mode or the suite.
_KERNEL_ON_CASE = ("machine", "backend", *CASE, "kernel")
_CONFIGURATION = (*_KERNEL_ON_CASE, "config")


@dataclass(frozen=True)
class Latest:
    current: pl.DataFrame  # each kernel's latest result on each case and platform
    by_suite: pl.DataFrame  # the same, but a run of one suite doesn't replace another suite's rows
    searches: pl.DataFrame  # the trials and finalists of each kernel's latest tuning run
    winners: pl.DataFrame  # of those tuning runs, unless they have been found wrong since
    failed: pl.DataFrame  # the failures, trials included, that no later run has put right


def results(rows: pl.DataFrame) -> pl.DataFrame:
    """The rows that speak for a kernel: not `ab`'s old build, and of a tuning run only the winner."""
    return named(rows.filter(pl.col("stage").is_in(["run", "after"]) | flagged("winner")))


def newest(rows: pl.DataFrame, *by: str) -> pl.DataFrame:
    """For each kernel on each case and platform, the rows of the last run that had it."""
    return rows.filter(pl.col("run_id") == pl.col("run_id").last().over(*SUBJECT, *by))


def _followed_by(rows: pl.DataFrame, others: pl.DataFrame, keys: tuple[str, ...]) -> pl.Series:
    """For each row, whether one of the others has its keys and comes from a later run."""
    last = others.group_by(keys).agg(last=pl.col("started").max())
    joined = rows.select(*keys, "started").join(last, keys, "left", maintain_order="left")
    return (joined["last"] > joined["started"]).fill_null(False)


def latest(stored: pl.DataFrame, rows: pl.DataFrame) -> Latest:
    """`stored` are the `results` among the rows."""
    current, searches = newest(stored), newest(rows.filter(TUNING))

    failed_trials = searches.filter(FAILED).with_columns(name="kernel")
    failed_trials = failed_trials.filter(~_followed_by(failed_trials, stored.filter(RIGHT), _CONFIGURATION))
    failed = pl.concat([current.filter(FAILED), failed_trials])

    wrong = failed.filter(status="wrong")
    fruitless = searches.filter(FAILED, pl.col("stage") != "survey", ~RIGHT.any().over(SUBJECT))

    def is_refuted(found: pl.DataFrame) -> pl.Expr:
        """A time no longer stands once its configuration was found wrong, or a tuning run found none that works."""
        return TIMED & (_followed_by(found, wrong, _CONFIGURATION) | _followed_by(found, fruitless, _KERNEL_ON_CASE))

    by_suite, winners = newest(stored.drop_nulls("suite"), "suite"), searches.filter(flagged("winner"))
    return Latest(
        current=current.filter(~is_refuted(current)),
        by_suite=by_suite.filter(~is_refuted(by_suite)),
        searches=searches,
        winners=winners.filter(~is_refuted(winners)),
        failed=failed,
    )
