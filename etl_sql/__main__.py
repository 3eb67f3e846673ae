"""The `etl-sql` program."""

import gc
import os
import sys
import warnings


def main() -> None:
    # Start-up makes many objects and no garbage, and searching them for cycles takes a tenth of a short run.
    gc.set_threshold(200_000, 20, 20)
    if not sys.warnoptions:  # A library's warnings are for its programmers, who can ask for them with -W.
        warnings.simplefilter("ignore")
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # The caller has closed it.
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    from etl_sql import cli

    try:
        try:
            cli.main(prog_name="etl-sql")
        finally:
            sys.stdout.flush()
    except OSError as error:  # The commands explain every other, so this is about the output.
        if not isinstance(error, BrokenPipeError):
            print(f"Error: Cannot write the output: {error.strerror}.", file=sys.stderr)
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it once more as it ends.
        sys.exit(1)
    except SystemExit as done:
        # Every file and connection is closed by now. Taking the interpreter apart would only add to the wait,
        # unless a library that starts other processes needs to stop them.
        if not isinstance(done.code, int) or "subprocess" in sys.modules or sys.gettrace() or sys.getprofile():
            raise
        sys.stderr.flush()
        os._exit(done.code)


if __name__ == "__main__":
    main()
