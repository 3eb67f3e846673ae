"""The `etl-sql` program."""

import gc
import os
import sys


def main() -> None:
    # Start-up makes many objects and no garbage, and searching them for cycles takes a tenth of a short run.
    gc.set_threshold(200_000, 20, 20)
    from etl_sql import cli

    try:
        cli.main(prog_name="etl-sql")
    except SystemExit as done:
        # Every file and connection is closed by now. Taking the interpreter apart would only add to the wait,
        # unless a library that starts other processes needs to stop them.
        if not isinstance(done.code, int) or "subprocess" in sys.modules or sys.gettrace() or sys.getprofile():
            raise
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(done.code)


if __name__ == "__main__":
    main()
