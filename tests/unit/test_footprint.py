"""What a process leaves unloaded, to start sooner or to stay small. Each test needs a new interpreter."""

import subprocess
import sys

FIND = """
from waybill.cli import main
sys.argv = ["waybill", "find", "--help"]
try:
    main()
except SystemExit as done:
    assert not done.code
"""

ENGINE = """
from waybill.adapters.clickhouse_engines import Embedded, load_chdb_without_arrow
import waybill.cli.wiring.admin
load_chdb_without_arrow()
engine = Embedded(Path("clickhouse"))
engine.open()
with engine.connect(None, {}, 20) as client:
    assert client.raw_query("SELECT 6 * 7") == b"42\\n"
"""


def loaded_by(program, folder):
    whole = f"import sys\nfrom pathlib import Path\n{program}\nprint(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", whole], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines()[-1].split())


def test_find_loads_no_other_command(tmp_path):
    assert loaded_by(FIND, tmp_path) & {"waybill.cli.find", "waybill.cli.up"} == {"waybill.cli.find"}


def test_a_command_that_asks_the_admin_role_loads_only_the_settings_that_lead_there(tmp_path):
    (tmp_path / "waybill.toml").write_text('[admin]\ntoken = "secret"\n[office]\ntimezone = "UTC"')
    loaded = loaded_by("from waybill.cli.client import Admin\nAdmin(Path('waybill.toml'))", tmp_path)
    assert not loaded & {"waybill.config.settings", "waybill.adapters.providers"}


def test_up_loads_no_downloader_until_a_jar_is_missing(tmp_path):
    assert "httpx" not in loaded_by("import waybill.cli.wiring.up", tmp_path)


def test_admin_queries_the_engine_without_arrow_and_can_still_load_it(tmp_path):
    assert not loaded_by(ENGINE, tmp_path) & {"pyarrow", "aiohttp"}
    assert "pyarrow" in loaded_by(f"{ENGINE}\nimport pyarrow.parquet", tmp_path)
