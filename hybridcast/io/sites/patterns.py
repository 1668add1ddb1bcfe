"""`data.file_pattern`, which says what the files' paths mean, as `{site}/{variable}.csv` does."""

import logging
import re
from collections.abc import Sequence

from hybridcast.core.errors import UserError, counted, listing

log = logging.getLogger(__name__)

FIELDS = ("site", "variable")
WILDCARDS = {"**/": "(?:.*/)?", "*": "[^/]*", "?": "[^/]"}
TOKEN = re.compile(r"(\{[^{}]*\}|\*\*/|\*|\?)")


def _as_regex(pattern: str) -> re.Pattern[str]:
    """Translate a pattern for the end of a path. A field takes as few characters as it can."""
    fields = [token[1:-1] for token in TOKEN.findall(pattern) if token not in WILDCARDS]
    if not fields or not set(fields) <= set(FIELDS):
        raise UserError(
            f"data.file_pattern is {pattern!r}. It takes {{site}}, {{variable}} or both, with * for any other text, "
            "as in '{site}/*.csv' or '{site}_{variable}.txt'. Forcing products are named in data.product."
        )
    regex = ""
    for n, token in enumerate(TOKEN.split(pattern.removeprefix("./"))):
        if n % 2 == 0:
            regex += re.escape(token)
        elif token in WILDCARDS:
            regex += WILDCARDS[token]
        else:
            field = token[1:-1]
            regex += f"(?P={field})" if f"(?P<{field}>" in regex else f"(?P<{field}>[^/]+?)"
    return re.compile(f"(?:.*/)?{regex}")


def fields_of(files: Sequence[str], pattern: str) -> dict[str, dict[str, str]]:
    """Return the `site` and `variable` in the path of each file that fits the pattern."""
    regex = _as_regex(pattern)
    matches = {file: regex.fullmatch(file.replace("\\", "/")) for file in files}
    others = [file for file, match in matches.items() if match is None]
    if len(others) == len(files):
        raise UserError(f"data.file_pattern is {pattern!r}, which fits the end of no file's path, such as {files[0]}.")
    if others:
        log.warning(f"data.file_pattern leaves out {counted(len(others), 'file')}: {listing(others[:3])}.")
    return {file: match.groupdict() for file, match in matches.items() if match}
