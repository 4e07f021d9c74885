"""Entries for the /proc of a node whose files are under a temporary root."""


def add_process(root, pid, *argv, uid=0, own_network=False, own_pids=False):
    directory = root / f"proc/{pid}"
    (directory / "net").mkdir(parents=True)
    (directory / "cmdline").write_text("\0".join(argv) + "\0")
    pids = f"{pid}\t1" if own_pids else pid
    (directory / "status").write_text(f"Name:\tx\nUid:\t{uid}\t0\t0\t0\nNSpid:\t{pids}\n")
    if own_network:
        (directory / "net/dev").touch()
    else:
        (directory / "net/dev").symlink_to("/proc/self/net/dev")
