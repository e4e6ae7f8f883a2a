"""A person's own query.

The `user` workload is read-only and has limits, and the engine enforces both. Read-only still allows a few
things that reach outside the store. Those are looked for in the engine's own rendering of the parsed query,
where there are no comments, escapes or literals to hide behind, and it is that rendering which runs.
"""

import re

from waybill.errors import WaybillError
from waybill.schemas.clickhouse import Row, Store, query

MAX_BYTES = 20_000

_READS = re.compile(r"\(*(SELECT|WITH|SHOW|DESCRIBE|EXPLAIN)\b")
_CLAUSES = {
    "OUTFILE": "cannot write a file. Use `waybill export`, or redirect the output",
    "SETTINGS": "cannot change settings. Leave out the SETTINGS clause",
    "FORMAT": "chooses its own format. Leave out the FORMAT clause",
}
# A function can be named without a call, as in `APPLY file`, so these count wherever they appear.
_OUTWARD_FUNCTIONS = re.compile(r"\b((?i:file|catboostEvaluate|hasColumnInTable)|ai[A-Z]\w*)\b")
_HARMLESS_TABLES = {"numbers", "generate_series", "generateseries"}


async def run_sql(store: Store, sql: str) -> list[Row]:
    text = sql.encode(errors="replace")
    if len(text) > MAX_BYTES:
        raise WaybillError(f"The query has {len(text):,} bytes, and the limit is {MAX_BYTES:,}.")
    if not sql.strip():
        raise WaybillError("The query is empty. Try: SELECT state, count() FROM deliveries GROUP BY state")
    try:
        [parsed] = await store.rows("user", query("check_sql"), {"sql": text.decode().lstrip("\ufeff")})
    except WaybillError as error:
        raise type(error)(re.sub(r"\W*(In scope|while executing) .*", "", str(error))) from None
    _check(parsed["words"], set(parsed["table_functions"]) - _HARMLESS_TABLES)
    return await store.rows("user", parsed["canonical"])


def _check(words: str, table_functions: set[str]) -> None:
    if not _READS.match(words):
        raise WaybillError("`sql` is read-only: it runs SELECT, SHOW, DESCRIBE and EXPLAIN.")
    for clause, refusal in _CLAUSES.items():
        if re.search(rf"\b{clause}\b", words):
            raise WaybillError(f"`sql` {refusal}.")
    called = re.findall(r"(\w+)`?\(", words)
    for name in [*_OUTWARD_FUNCTIONS.findall(words), *(n for n in called if n.lower() in table_functions)]:
        raise WaybillError(f"`sql` reads the audit alone, and `{name}` could reach a file or the network.")
