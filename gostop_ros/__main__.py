"""Start the `gostop` command."""

import signal


def main() -> None:
    """Load the command and run it. While it loads, Ctrl-C ends it with no traceback."""
    handler = signal.getsignal(signal.SIGINT)
    if handler is signal.default_int_handler:  # and not ignored, as in a background job
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from gostop_ros.cli.main import main as run_command

    signal.signal(signal.SIGINT, handler)
    run_command()


if __name__ == "__main__":
    main()
