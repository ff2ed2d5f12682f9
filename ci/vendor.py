"""Pack the small dependencies, Fashion-MNIST and Adult into .vendor, for an offline machine."""

import argparse
import shutil
import subprocess
import sys

from environment import ROOT, run

from benchmarks.folders import FASHION_FILES, FOLDER

VENDOR = ROOT / ".vendor"
PACKAGES = ["array-api-compat", "narwhals", "psutil", "pytest", "threadpoolctl", "tqdm"]
DATA = [FOLDER / "adult.npz", *FASHION_FILES]


def install_packages(python_version: str, machine: str) -> None:
    """Install the wheels for that Python on Linux, whichever Python and system this is."""
    target = ["--python-version", python_version, "--only-binary=:all:"]
    for tag in ("manylinux2014", "manylinux_2_28"):
        target += ["--platform", f"{tag}_{machine}"]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile"]
    run(*pip, *target, "--target", VENDOR / "packages", *PACKAGES)


def packed_mib() -> float:
    """The size of .vendor, and of the checkout's files that git does not ignore."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")
    paths = [*(ROOT / name for name in names), *VENDOR.rglob("*")]
    return sum(path.stat().st_size for path in paths if path.is_file()) / 2**20


def main() -> None:
    parser = argparse.ArgumentParser("ci/gpu --vendor", description=__doc__)
    parser.add_argument("--python-version", default="3.12", help="that of the offline machine")
    parser.add_argument("--machine", default="x86_64", help="its processor, as in `uname -m`")
    parser.add_argument("--most-mib", type=float, default=64, help="the size that may travel")
    args = parser.parse_args()
    if missing := [str(path) for path in DATA if not path.exists()]:
        sys.exit(
            f"These files are missing: {', '.join(missing)}. Set SPECTRAL_ARL_DATA to the folder of"
            " adult.npz, and SPECTRAL_ARL_FASHION to that of Fashion-MNIST, which is Debian's"
            " package dataset-fashion-mnist."
        )
    contents = {path.name: path.read_bytes() for path in DATA}  # which may lie in .vendor itself
    shutil.rmtree(VENDOR, ignore_errors=True)
    (VENDOR / "data").mkdir(parents=True)
    for name, content in contents.items():
        (VENDOR / "data" / name).write_bytes(content)
    install_packages(args.python_version, args.machine)
    size = packed_mib()
    print(f"The checkout and .vendor take {size:.1f} MiB.")
    if size > args.most_mib:
        sys.exit(f"That is over {args.most_mib:g} MiB. Remove or ignore the files that can stay.")


if __name__ == "__main__":
    main()
