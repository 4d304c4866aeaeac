"""`anodetect-explore`."""

import argparse
from importlib.util import find_spec
from pathlib import Path

from anodetect.cli.failures import reporting_errors
from anodetect.errors import AnodetectError
from anodetect.runs.folder import require_folder

APP = Path(__file__).parent.parent / "explorer" / "app.py"
# As flags, these overrule Streamlit's environment variables and config files.
FLAGS = [
    "--server.address=127.0.0.1",
    "--server.allowedHosts=127.0.0.1",
    "--server.allowedHosts=localhost",
    "--server.enableCORS=true",
    "--server.enableXsrfProtection=true",
    "--server.headless=true",
    "--server.fileWatcherType=none",
    "--browser.gatherUsageStats=false",
    "--client.toolbarMode=minimal",
    "--client.showErrorLinks=false",
    "--runner.magicEnabled=false",
    "--theme.base=light",
    "--theme.primaryColor=#0072B2",
]


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Explore a run or a sweep in the browser. Only this computer can connect."
    )
    parser.add_argument("folder", type=Path, help="a run's or a sweep's out, or a folder of them")
    parser.add_argument("--port", type=int, help="by default the first free one from 8501")
    given = parser.parse_args()
    with reporting_errors():
        require_folder(folder := given.folder.expanduser())
        if given.port is not None and not 0 < given.port < 2**16:
            raise AnodetectError(f"--port {given.port} must be from 1 to 65535.")
        if find_spec("streamlit") is None:
            raise AnodetectError("The explorer needs the extra: pip install '.[explore]'.")
        from streamlit import net_util
        from streamlit.web.cli import main as streamlit

        # Before refusing a page of another origin, Streamlit would ask the internet for this computer's addresses.
        net_util.get_external_ip = net_util.get_internal_ip = lambda: None  # type: ignore[assignment]
        port = [] if given.port is None else [f"--server.port={given.port}"]
        streamlit(["run", str(APP), *FLAGS, *port, "--", str(folder.resolve())])
