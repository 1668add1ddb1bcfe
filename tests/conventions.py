"""The CF checker, with the table of standard names that it ships, so that it needs no network."""

import warnings

from compliance_checker.cf.cf import CF1_8Check
from compliance_checker.suite import CheckSuite


def cf_complaints(path):
    """The errors and warnings that `compliance-checker --test cf:1.8` would print."""
    suite = CheckSuite()
    suite.checkers = {"cf:1.8": CF1_8Check}
    with warnings.catch_warnings(action="ignore"), suite.load_dataset(str(path)) as file:
        results, crashes = suite.run_all(file, ["cf:1.8"])["cf:1.8"]
    assert results
    assert not crashes, crashes
    failed = [result for result in results if result.weight > 1 and not _passed(result.value)]
    return [message for result in failed for message in result.msgs or [result.name]]


def _passed(value):
    return value[0] == value[1] if isinstance(value, tuple) else value is not False
